"""The masks of one run. It can restore only the values that it has masked itself."""

import hmac
import json
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable
from itertools import count

import regex

from greenroom.errors import GreenroomError
from greenroom.runtime.dlp.detectors import BUILT_IN, Found, national_phones, own_pattern
from greenroom.runtime.dlp.rules import Dlp
from greenroom.threads import end_if_stopped

MOST_CHARACTERS = 4_000_000  # of one run

MASK = re.compile(r"\[[A-Z0-9_]{1,32}_[0-9a-f]{8}\]")
_MASK_BEGUN = re.compile(r"\[(?:[A-Z0-9_]{0,32}|[A-Z0-9_]{1,32}_[0-9a-f]{0,8})\Z")
_LONGEST_MASK = 43
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')
_DISGUISED = regex.compile(
    r"\\u[0-9A-Fa-f]{4}|\\/|%(?:40|2[0BbFf])"
    r"|(?![\x00-\x7f])[\p{Nd}\p{Zs}\p{Pd}\p{Cf}\uff01-\uff5e]"
)


class Masks:
    def __init__(self, dlp: Dlp) -> None:
        rules = dlp.rules
        named = [(kind, find) for kind, find in BUILT_IN.items() if kind in rules.mask]
        if "phone" in rules.mask:
            named += [("phone", national_phones(region)) for region in rules.phone_regions]
        named += [(name, own_pattern(name, pattern)) for name, pattern in rules.patterns.items()]
        self._detectors = [(name.upper().replace("-", "_"), find) for name, find in named]
        self._key = dlp.key
        self._normalised: dict[str, str] = {}
        self._written: dict[str, str] = {}  # as the caller last spelled it
        self._scanned = 0

    def hide(self, text: str) -> str:
        self._scanned += len(text)
        if self._scanned > MOST_CHARACTERS:
            raise GreenroomError(
                f"DLP checks up to {MOST_CHARACTERS:,} characters in a call, so nothing was sent. "
                "Shorten the conversation or its files."
            )
        pieces, done = [], 0
        for label, (start, end, value) in self._find(text):
            end_if_stopped()
            mask = self._mask(label, value)
            self._written[mask] = text[start:end]
            pieces += [text[done:start], mask]
            done = end
        return "".join(pieces) + text[done:]

    def restore(self, text: str) -> str:
        return MASK.sub(lambda mask: self._written.get(mask[0], mask[0]), text)

    def unfinished(self, text: str) -> int:
        """How many of the last characters may be the beginning of a mask."""
        begun = self._written and _MASK_BEGUN.search(text[-_LONGEST_MASK:])
        return len(begun[0]) if begun else 0

    def _find(self, text: str) -> list[tuple[str, Found]]:
        """Finds the values in order. Those that overlap become one, so that no part is left."""
        plain = PlainText(text)
        found = [(label, each) for label, find in self._detectors for each in find(text)]
        if plain.text != text:
            found += [
                (label, Found(*plain.as_written(start, end), value))
                for label, find in self._detectors
                for start, end, value in find(plain.text)
            ]
        groups: list[tuple[str, Found, int]] = []  # each with its first value, and its end
        for label, each in sorted(found, key=lambda pair: (pair[1].start, -pair[1].end)):
            if not groups or each.start >= groups[-1][2]:
                groups.append((label, each, each.end))
            elif each.end > groups[-1][2]:
                groups[-1] = (*groups[-1][:2], each.end)
        return [
            (label, Found(first.start, end, first.value + text[first.end : end]))
            for label, first, end in groups
        ]

    def _mask(self, label: str, value: str) -> str:
        # Among thousands of values, two may share 8 digits. The later one is then hashed again.
        attempts = count()
        while True:
            message = json.dumps([label, value, next(attempts)]).encode()
            mask = f"[{label}_{hmac.digest(self._key, message, 'sha256').hex()[:8]}]"
            if self._normalised.setdefault(mask, value) == value:
                return mask


def within_json(text: str, change: Callable[[str], str]) -> str:
    """Changes each string and number, and keeps the text JSON. Other text is changed whole."""

    def changed(scalar: re.Match[str]) -> str:
        value = json.loads(scalar[0]) if scalar[0][0] == '"' else scalar[0]
        new = change(value)
        return scalar[0] if new == value else json.dumps(new, ensure_ascii=False)

    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return change(text)
    return _JSON_SCALAR.sub(changed, text)


class PlainText:
    """Undoes a text's disguises: reads its escapes, and makes digits, spaces and dashes ASCII."""

    def __init__(self, written: str) -> None:
        self._places: list[int] = []  # in the plain text, where something became shorter
        self._lost = [0]  # characters, up to and including each of those
        self.text = _DISGUISED.sub(self._replace, written)

    def as_written(self, start: int, end: int) -> tuple[int, int]:
        """Where a span of the plain text is in the original."""
        before, within = (self._lost[bisect_left(self._places, at)] for at in (start, end))
        return start + before, end + within

    def _replace(self, match: regex.Match[str]) -> str:
        plain = _ascii(_unescaped(match[0]))
        if lost := len(match[0]) - len(plain):
            self._places.append(match.start() - self._lost[-1])
            self._lost.append(self._lost[-1] + lost)
        return plain


def _unescaped(written: str) -> str:
    return chr(int(written.lstrip("\\u%"), 16)) if len(written) > 2 else written[-1]


def _ascii(char: str) -> str:
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.decimal(char))
    if "\uff01" <= char <= "\uff5e":
        return unicodedata.normalize("NFKC", char)
    return {"Zs": " ", "Pd": "-", "Cf": ""}.get(category, char)
