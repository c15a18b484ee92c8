"""What is wrong with a file, and where."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from greenroom.errors import ConfigError
from greenroom.text import printable

# An error skips the file. A warning means that part of it has no effect. A note is for lint only.
Severity = Literal["error", "warning", "note"]

IGNORED = "ignored: "  # starts the warning about a sound file that cannot have its name


class Problem(NamedTuple):
    path: str
    line: int
    severity: Severity
    message: str

    @property
    def loses_file(self) -> bool:
        return self.severity == "error" or self.message.startswith(IGNORED)

    def __str__(self) -> str:
        skipped = "skipped: " if self.severity == "error" else ""
        return on_one_line(f"{self.path}:{self.line}: {skipped}{self.message}")


class Unreadable(ConfigError):
    """Raised by a reader that knows the line but not the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def on_one_line(text: str) -> str:
    """Escapes line breaks and control codes, with which a file could forge or hide output."""
    return printable(text).replace("\n", "\\n")


def quoted(value: object, width: int = 80) -> str:
    text = repr(value)
    return text if len(text) <= width else f"{text[:width]}…"


def listed(names: Iterable[str], most: int = 50) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more


@lru_cache(maxsize=4096)
def near_miss(word: str, known: tuple[str, ...]) -> str | None:
    """The known word that differs from this one only in case, punctuation or a slip."""
    from difflib import get_close_matches

    plain = {_letters(candidate): candidate for candidate in known}
    matches = get_close_matches(_letters(word[:100]), plain, n=1, cutoff=0.8)
    return plain[matches[0]] if matches else None


def did_you_mean(word: str, known: tuple[str, ...]) -> str:
    meant = near_miss(word, known)
    return f"; did you mean {meant}?" if meant else ""


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))
