"""Finds the word that a misspelt one probably means."""

from functools import lru_cache


@lru_cache(maxsize=4096)
def closest(word: str, known: tuple[str, ...], likeness: float = 0.8) -> str | None:
    """The known word that differs from this one only in case, punctuation or a slip."""
    from difflib import get_close_matches

    plain = {_letters(candidate): candidate for candidate in known}
    matches = get_close_matches(_letters(word[:100]), plain, n=1, cutoff=likeness)
    return plain[matches[0]] if matches else None


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))
