"""Reads an answer as a person would: without its reasoning, and blind to typography."""

import re
import unicodedata

from greenroom.text import normalized

_TAG = re.compile(r"(?<!`)(?:<(/?)think(?:ing)?>|\[(/?)THINK\])")
_LOOKALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc\uff07",
    '"': "\u201c\u201d\u201e\u201f\u2033\uff02",
    "-": "\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d",  # An em dash looks like no hyphen.
    "...": "\u2026",
    "": "\u034f\ufe0e\ufe0f",
}
_PLAIN = {odd: usual for usual, signs in _LOOKALIKES.items() for odd in signs}
_PLAIN_BY_CATEGORY = {"Zs": " ", "Cf": ""}  # spaces, and invisible characters
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def without_reasoning(text: str) -> str:
    """Removes what is in think tags, after one that is not closed, and before one never opened.

    A tag in backticks or in a code block is a quotation, and stays.
    """
    kept: list[str] = []
    start = counted = fences = 0
    thinking = False
    for tag in _TAG.finditer(text):
        closes = bool(tag[1] or tag[2])
        if thinking:
            thinking = not closes
        else:
            fences, counted = fences + text.count("```", counted, tag.start()), tag.end()
            if fences % 2:
                continue
            kept.append(text[start : tag.start()])
            kept, thinking = ([], False) if closes else (kept, True)
        start = counted = tag.end()
    return "".join([*kept, "" if thinking else text[start:]]).strip() if start else text


def plain(text: str) -> str:
    """Spells each quote, space and hyphen as a keyboard does, and drops what is invisible."""

    def usual(found: re.Match[str]) -> str:
        sign = found[0]
        return _PLAIN.get(sign, _PLAIN_BY_CATEGORY.get(unicodedata.category(sign), sign))

    # An accent may be typed as part of its letter, or after it.
    return normalized("NFC", _NOT_ASCII.sub(usual, text))


def contains(answer: str, text: str) -> bool:
    """Looks for text in any letter case. Text that is all invisible is taken as it is."""
    wanted = plain(text.casefold())
    return wanted in plain(answer.casefold()) if wanted else text in answer
