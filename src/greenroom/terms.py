"""Cuts text in any script into the terms by which notes and documents are searched."""

import re

import regex

from greenroom.text import folded

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\u30fc]"
_WORD = regex.compile(rf"(?V1)({_UNSPACED}+)|([[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]{{1,100}})")
_ASCII_WORD = re.compile("[a-z0-9]{1,100}")


def terms(text: str) -> list[str]:
    """Cuts text into words with no case or accents. Stored notes hold these, so they must stay."""
    if text.isascii():  # the same result, several times sooner
        return _ASCII_WORD.findall(text.lower())
    words: list[str] = []
    for unspaced, word in _WORD.findall(folded(text)):
        words += pairs(unspaced) if unspaced else [word]
    return words


def pairs(run: str) -> list[str]:
    """Lists each two neighbouring characters, by which a script with no spaces is found."""
    return [run[at : at + 2] for at in range(max(1, len(run) - 1))]
