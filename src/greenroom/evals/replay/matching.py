"""Tells whether a request is the one that was recorded and, if it is not, where it differs."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

from greenroom.diffs import hunks
from greenroom.masking import Scrubber, labelled_values, redact_keys, require_few
from greenroom.runtime.history import clip
from greenroom.text import escaped_line

SECRET = "[secret]"
_TIMING = re.compile(
    r"(?:(?<![\w.])|(?<=\\[nt]))"  # at a word's start, also in JSON text
    r"(?:\d+m)?\d+(?:\.\d+ ?(?:s|secs?|seconds)|(?:\.\d+)? ?ms)\b"
)
_BLANK_DIGIT = re.compile(r"#(?=[#.m]{0,40} ?m?s)")
_WORD = re.compile(r"\w+|\s+|.")
_CONTEXT = 12  # words and spaces on each side of a change
_MOST_CHANGES, _MOST_CHARACTERS = 5, 300


class Masks:
    """Keeps secrets out of one recording, and timings that would differ in the next."""

    def __init__(self, known: Scrubber) -> None:
        self._known = known
        self._heard = Scrubber(mask=SECRET, shortest=4, whole_word_below=8)
        self._labelled: set[str] = set()
        self._timings: set[str] = set()
        self._long: dict[str, tuple[str, int]] = {}  # results, by what is left of them

    def learn(self, result: str, limit: int) -> None:
        """Masks from now on what a service has called a credential, wherever it is repeated.

        The agent gets `limit` characters of the result.
        """
        if len(result) > limit:
            self._long[clip(result, limit)] = result, limit
        self._labelled.update(values := labelled_values(result))
        require_few(self._labelled)
        for value in values:
            self._heard.watch(value)

    def without_secrets(self, text: str) -> str:
        return redact_keys(self._heard.scrub(self._known.scrub(text)), SECRET)

    def quoted(self, text: str) -> str:
        """Gives a text as a recording and its replay both have it: masked first, and then cut."""
        whole, limit = self._long.get(text, (text, None))
        masked = self.without_secrets(whole).rstrip(" ")
        return clip(masked, limit) if limit else masked

    def without_timings(self, output: str) -> str:
        """Blanks the timings in a command's output. Its length stays, so it is cut alike."""
        self._timings.update(_TIMING.findall(output))
        return self.without_known_timings(output)

    def without_known_timings(self, text: str) -> str:
        """Blanks them where a request repeats such output, as the judge's does."""

        def blank(found: re.Match[str]) -> str:
            return re.sub(r"\d", "#", found[0]) if found[0] in self._timings else found[0]

        return _TIMING.sub(blank, text) if self._timings else text

    def same(self, recorded: str, now: str) -> bool:
        """Compares two texts. What is blanked in the recorded one stands for any such value."""
        if recorded == now or recorded == (now := self.without_secrets(now)):
            return True
        if SECRET not in recorded and not _BLANK_DIGIT.search(recorded):
            return False
        parts = [
            r"[\d#]".join(map(re.escape, _BLANK_DIGIT.split(part)))
            for part in recorded.split(SECRET)
        ]
        parts[-1] += r"\Z"
        # Each secret ends as early as it can, for good. Trying every way would never end.
        secrets = (rf"(?>\S+?(?: \S+?)??{after})" for after in parts[1:])
        return re.match("".join([parts[0], *secrets]), now) is not None

    def difference(self, recorded: Any, now: Any, path: str = "") -> str | None:
        """Describes the first place at which two JSON values differ."""
        pairs: Iterable[tuple[str, Any, Any]]
        if isinstance(recorded, dict) and isinstance(now, dict):
            pairs = ((key, recorded.get(key), now.get(key)) for key in now | recorded)
        elif isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
            pairs = (("", *pair) for pair in zip(recorded, now, strict=True))
        else:
            was, text = _as_text(recorded), _as_text(now)
            if self.same(was, text):
                return None
            return f"{path}: {word_diff(was, self.without_secrets(text))}"
        found = (
            self.difference(one, other, ".".join(filter(None, (path, key))))
            for key, one, other in pairs
            if one != other
        )
        return next(filter(None, found), None)


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


@lru_cache(64)  # One changed prompt is the same difference in every case.
def word_diff(before: str, after: str) -> str:
    """Shows the changes among the words around them, as `git diff --word-diff` marks them."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    changes = []
    for hunk in islice(hunks(old, new, _CONTEXT), _MOST_CHANGES):
        shown = "…" if hunk[0].old.start else ""
        for same, removed, added in hunk:
            gone, come = _short(old, removed), _short(new, added)
            shown += gone if same else (gone and f"[-{gone}-]") + (come and f"{{+{come}+}}")
        changes.append(escaped_line(shown + ("…" if hunk[-1].old.stop < len(old) else "")))
    return "\n".join(changes)


def _short(words: list[str], among: range) -> str:
    text = "".join(words[among.start : among.stop])
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
