"""Finds the word that a misspelt one probably means."""

from functools import lru_cache

_LONGEST = 100
_FEW = 64  # known words, among which an answer is remembered
_LIKELIEST = 20  # of more


def closest(word: str, known: tuple[str, ...], likeness: float = 0.8) -> str | None:
    """Returns the known word that differs from this one only in case, punctuation or a slip."""
    letters = _letters(word[:_LONGEST])
    if len(known) > _FEW:
        pairs = _pairs(letters)
        nearest = sorted(known, key=lambda each: len(pairs ^ _pairs(_letters(each[:_LONGEST]))))
        known = tuple(nearest[:_LIKELIEST])
    return _closest(letters, known, likeness)


@lru_cache(maxsize=4096)
def _closest(letters: str, known: tuple[str, ...], likeness: float) -> str | None:
    from difflib import get_close_matches  # cubic, so it gets only a few short words

    plain = {_letters(candidate[:_LONGEST]): candidate for candidate in known}
    matches = get_close_matches(letters, plain, n=1, cutoff=likeness)
    return plain[matches[0]] if matches else None


def _pairs(letters: str) -> set[tuple[str, str]]:
    return set(zip(f" {letters}", f"{letters} ", strict=True))


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))
