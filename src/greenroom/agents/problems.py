"""What is wrong with a file, and where."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from greenroom.errors import ConfigError
from greenroom.spelling import closest
from greenroom.text import escaped_line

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
        return escaped_line(f"{self.path}:{self.line}: {skipped}{self.message}")


class Unreadable(ConfigError):
    """Raised by a reader that knows the line but not the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def quoted(value: object, width: int = 80) -> str:
    text = repr(value)
    return text if len(text) <= width else f"{text[:width]}…"


def listed(names: Iterable[str], most: int = 50) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more


def did_you_mean(word: str, known: tuple[str, ...]) -> str:
    meant = closest(word, known)
    return f"; did you mean {meant}?" if meant else ""
