"""Masks secrets in text: known values in all their spellings, and credentials by their shape."""

import base64
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from greenroom.errors import GreenroomError
from greenroom.text import LONG_TEXT

# Each starts at the edge of a word and has bounded or possessive repeats, so a scan is linear.
_TOKENS = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^-]++|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?"
    r"|(?<![\w-])(?:"
    r"(?:sk|rk|pk)[-_](?=[\w-]{0,60}\d)[\w-]{16,}+"
    r"|(?:gh[pousr]_|github_pat_|glpat-|npm_|hf_|pypi-|xox[abeprs]-|AIza)[\w-]{20,}+"
    r"|grl?_[\w-]{43}"
    r"|(?:AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
    r")"
)
# The first group stays, so that the model can still tell what was there.
_LABELLED = (
    r"(\b(?:Bearer|Basic) )(?=[\w.~+/-]{0,200}[\d=])[\w.~+/-]{12,}+=*"
    r"|(://[^\s:/@]{0,100}:)[^\s/@]{1,200}(?=@)"
    r"""|((?i:password|passwd|secret|token|(?:api|access|private|secret)[_-]?key)"""
    r"""["']?[ \t]{0,4}[:=][ \t]{0,4})"""
    r"""(?:(")[^"\n]{4,500}(?=")|(')[^'\n]{4,500}(?=')|"""
    # The look ahead for a call is short, or each label in one long word would read to its end.
    r"""(?![$\[{<=]|[^\s"',;&()]{0,200}+\()[^\s"',;&()]{6,}+)"""
)


_MOST_LABELLED = 1000


def redact(text: str) -> str:
    """Masks what has the shape of a credential, such as a key pasted into a message."""
    mask = "[REDACTED]"
    text = redact_keys(text, mask)
    return _sub(_LABELLED, lambda found: "".join(filter(None, found.groups())) + mask, text)


def redact_keys(text: str, mask: str) -> str:
    """Masks only what has the shape of a vendor's key, so source code stays as it is."""
    return _sub(f"(?a){_TOKENS}", mask, text)


def _sub(pattern: str, replacement: str | Callable[[Any], str], text: str) -> str:
    """Lets other threads run while it scans a long text, which `re` does not."""
    if len(text) <= LONG_TEXT:
        return re.sub(pattern, replacement, text)
    import regex  # slow to import

    return regex.sub(pattern, replacement, text, concurrent=True)


def labelled_values(text: str) -> list[str]:
    """Finds the values that a text itself calls a password, a token or the like."""
    return [
        found[0].removeprefix("".join(filter(None, found.groups())))
        for found in re.finditer(_LABELLED, text)
    ]


def require_few(values: Collection[str]) -> None:
    """Refuses more labelled values than can be masked, since each takes a pass over every text."""
    if len(values) > _MOST_LABELLED:
        raise GreenroomError(
            f"It holds more than {_MOST_LABELLED:,} passwords and tokens: too many to mask."
        )


class _Watched:
    """Holds a scrubber's patterns by spelling, the longest first. Its copies share them."""

    def __init__(self) -> None:
        self.patterns: dict[str, re.Pattern[str]] = {}


class Scrubber:
    """Masks the values that it watches, however a server encodes or escapes them.

    A short value may be part of ordinary words. So a spelling shorter than `shortest` is left
    alone, and one shorter than `whole_word_below` is masked only as a whole word.
    """

    def __init__(
        self,
        values: Iterable[str] = (),
        mask: str = "[secret]",
        *,
        shortest: int = 1,
        whole_word_below: int = 0,
    ) -> None:
        self._mask, self._shortest, self._whole_word_below = mask, shortest, whole_word_below
        self._watched = _Watched()
        for value in values:
            self.watch(value)

    @property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        return self._watched.patterns

    def watch(self, value: str) -> None:
        """Masks this value from now on."""
        if len(value) >= self._shortest and value not in self._patterns:
            new = {s: self._pattern(s) for s in _spellings(value) if len(s) >= self._shortest}
            longest_first = sorted((self._patterns | new).items(), key=lambda p: -len(p[0]))
            self._watched.patterns = dict(longest_first)

    def scrub(self, text: str) -> str:
        """Replaces each watched value with the mask."""
        for pattern in self._patterns.values():
            text = pattern.sub(self._mask, text)
        return text

    def scrub_error(self, text: str) -> str:
        """Scrubs an error whose start was cut to `…`, perhaps in the middle of a secret."""
        head, cut, tail = self.scrub(text).partition("…")
        ends = (value[start:] for value in self._patterns if cut for start in range(len(value) - 3))
        left = max(filter(tail.startswith, ends), key=len, default="")
        return head + cut + (left and self._mask) + tail[len(left) :]

    def unfinished(self, text: str) -> int:
        """Counts a stream's last characters that may be the beginning of a secret."""
        text = self.scrub(text)
        begun = (
            len(text) - start
            for value in self._patterns
            for start in range(max(0, len(text) - len(value)), len(text))
            if text[start] == value[0] and value.startswith(text[start:])
        )
        return max(begun, default=0)

    def _pattern(self, spelling: str) -> re.Pattern[str]:
        pattern = "".join(map(_escapes, re.findall(r"\\+|.", spelling, re.DOTALL)))
        is_short = len(spelling) < self._whole_word_below
        return re.compile(rf"(?<!\w){pattern}(?!\w)" if is_short else pattern)


def _spellings(value: str) -> list[str]:
    """Lists a value as servers echo it: whole, without its scheme, decoded or encoded."""
    scheme, _, token = value.partition(" ")
    forms = [value, token.strip()] if len(token.strip()) >= 4 else [value]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            login = base64.b64decode(token).decode()
            forms += [part for part in (login, login.partition(":")[2]) if len(part) >= 4]
    encoded = [base64.b64encode(form.encode(errors="replace")).decode() for form in forms]
    return [*forms, *map(unquote, forms), *(form.rstrip("=") for form in encoded)]


def _escapes(piece: str) -> str:
    """Makes a pattern for a character or a run of backslashes, also as JSON, a URL or HTML has it.

    No text fits it in two ways, or a near miss would try every mix of them.
    """
    import html  # here, since most runs never mask anything

    if (char := piece[0]).isalnum():
        return char
    code = ord(char)
    by_number = rf"(?i:\\u{code:04x}|%{code:02x}|&#x0*{code:x};|&#0*{code};)"
    if char == "\\":
        return rf"(?:{by_number}|\\){{{len(piece)},{2 * len(piece)}}}"
    name = "+" if char == " " else html.escape(char)
    by_name = "" if name == char or char == "'" else f"{re.escape(name)}|"  # its name is a number
    return rf"(?:{by_number}|{by_name}\\?{re.escape(char)})"
