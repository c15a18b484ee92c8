"""Takes personal data, the user's id and secrets out of a case, with one mask for each value."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.dataset import Fields
from greenroom.masking import Scrubber, labelled_values, redact_keys, require_few
from greenroom.platform.releases.conversation_case import USER
from greenroom.runtime.dlp.masks import MASK, Masks, within_json
from greenroom.runtime.dlp.rules import KINDS, Dlp
from greenroom.text import printable

_WHOLE_WORD_BELOW = 8  # A shorter value may be a part of an ordinary word.
# Where a case holds what somebody said or sent. The rest is names, and a schema's keywords.
_SAID = frozenset({"system", "input", "content", "arguments", "when", "result", "description"})
_PATTERNS = ("expect_regex", "expect_json")  # in which a mask would mean something else


class CaseMasks:
    """Masks a case, and then whatever else goes into it. `more` is what the run also said."""

    def __init__(
        self, dlp: Dlp, bundle: Bundle, user: str | None, case: Fields, more: Sequence[str]
    ) -> None:
        # The admin may let a kind through to remote agents. A file goes much further.
        dlp = replace(dlp, rules=dlp.rules.model_copy(update={"mask": list(KINDS)}))
        self._masks, self._public = Masks(dlp), Masks(dlp)
        for each in bundle.walk():  # The agent's own address is in its file, and must stay one.
            told = [each.spec.instructions, *(skill.content for skill in each.all_skills())]
            self._public.hide("\n".join(told))
        id = self._masks.hide(user or "")
        ids, stand_in = [] if MASK.fullmatch(id) else [id], _stand_in_for(id)
        self._user = Scrubber(ids, stand_in, whole_word_below=_WHOLE_WORD_BELOW)
        texts = (*_texts(case), *more)
        values = dict.fromkeys(value for text in texts for value in labelled_values(text))
        require_few(values)
        self._secrets = {value: f"[SECRET_{number}]" for number, value in enumerate(values, 1)}
        spellings = map(_pattern, sorted(values, key=len, reverse=True))
        self._secret = re.compile("|".join(spellings) or "(?!)")
        self.case: Fields = self._in_fields(case) | ({"user": stand_in} if "user" in case else {})
        self._used = set(MASK.findall(json.dumps(self.case)))

    def text(self, text: str) -> str:
        """Masks what a user or an agent said."""
        is_json = text.lstrip().startswith(("{", "["))
        return within_json(text, self._hide) if is_json else self._hide(text)

    def checks(self, checks: Fields) -> Fields:
        """Masks in a person's checks only what the case has masked, so that they still apply."""

        def restored(mask: re.Match[str]) -> str:
            return mask[0] if mask[0] in self._used else self._masks.restore(mask[0])

        def hide(text: str) -> str:
            return MASK.sub(restored, self._hide(text))

        return {
            field: value if field in _PATTERNS else _in_values(value, hide)
            for field, value in checks.items()
        }

    def _hide(self, text: str) -> str:
        text = self._secret.sub(lambda found: self._secrets[found[0]], text)
        text = self._masks.hide(redact_keys(text, "[SECRET]"))
        return printable(self._user.scrub(self._public.restore(text)))

    def _in_fields(self, value: Any, key: str = "") -> Any:
        if key == "stubs":
            return {tool: self.text(result) for tool, result in value.items()}
        if key in _SAID and isinstance(value, str):
            return self.text(value)
        if key in ("arguments", "when"):
            return json.loads(self.text(json.dumps(value, ensure_ascii=False)))
        if key in ("parameters", "output_schema"):
            return _in_values(value, self.text)
        if isinstance(value, dict):
            return {name: self._in_fields(item, name) for name, item in value.items()}
        return [self._in_fields(item) for item in value] if isinstance(value, list) else value


def _stand_in_for(id: str) -> str:
    """Returns what replaces a user's id. A number stays one, since a tool may take nothing else."""
    return ("9" if id.strip("9") else "8") * len(id) if id.isdecimal() else USER


def _in_values(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _in_values(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_values(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _texts(value: Any, key: str = "") -> Iterator[str]:
    """Yields each text, with arguments as JSON, where a name says what its value is."""
    if key in ("arguments", "when"):
        yield json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from (text for name, item in value.items() for text in _texts(item, name))
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))


def _pattern(value: str) -> str:
    is_short = len(value) < _WHOLE_WORD_BELOW
    return rf"(?<!\w){re.escape(value)}(?!\w)" if is_short else re.escape(value)
