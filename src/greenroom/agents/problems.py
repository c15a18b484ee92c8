"""Says what is wrong with a definition, a spec, settings or a request, and where."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from greenroom.errors import ConfigError
from greenroom.spelling import closest
from greenroom.text import escaped_line

Location = tuple[str | int, ...]  # the keys and indexes that lead to a value
Lines = Mapping[Location, int]
Severity = Literal["error", "warning", "note"]  # a note is shown only by `agents check`
Loss = Literal["file", "part", "nothing"]

_SHOWN = 100


class Cause(NamedTuple):
    """Names what an error is about, so that the console can say it in its own words."""

    code: str
    subject: str = ""


@dataclass(frozen=True, slots=True)
class Problem:
    """Describes one thing that is wrong, with as much of its place as is known."""

    path: str  # such as `tests[0].workspace.check`; empty for the whole document
    message: str
    line: int | None = None
    file: str = ""
    severity: Severity = "error"
    loses: Loss = "nothing"  # what is left out so that the rest of a project can load
    cause: Cause | None = None

    @classmethod
    def at(cls, location: Location, message: str, lines: Lines | None = None) -> Self:
        """Makes an error about one value. A missing one has the line of what should hold it."""
        holders = (location[:end] for end in range(len(location), -1, -1))
        line = next((lines[holder] for holder in holders if lines and holder in lines), None)
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:80]}" for s in location)
        return cls(escaped_line(path.removeprefix(".")), escaped_line(message), line)

    @classmethod
    def on_line(
        cls, file: str, line: int, severity: Severity, message: str, loses: Loss = "part"
    ) -> Self:
        """Makes a problem of one of a project's files. An error loses the whole file."""
        return cls("", message, line, file, severity, "file" if severity == "error" else loses)

    @classmethod
    def ignored(cls, file: str, line: int, why: str) -> Self:
        """Makes the warning about a sound file that cannot have its name."""
        return cls.on_line(file, line, "warning", f"ignored: {why}", loses="file")

    def __str__(self) -> str:
        place = self.file
        if self.line:
            place = f"{self.file}:{self.line}" if self.file else f"line {self.line}"
        skipped = "skipped" if self.severity == "error" and self.loses == "file" else ""
        return escaped_line(": ".join(filter(None, (place, skipped, self.path, self.message))))


class SpecError(ConfigError):
    """Refuses a document, with every problem that was found in it."""

    def __init__(self, errors: Iterable[Problem]) -> None:
        self.errors = sorted(dict.fromkeys(errors), key=lambda p: (p.file, p.line or 0))
        shown = [str(problem) for problem in self.errors[:_SHOWN]]
        if len(self.errors) > _SHOWN:
            shown.append(f"and {len(self.errors) - _SHOWN} more")
        heading = [f"{len(self.errors)} problems:"] if len(shown) > 1 else []
        super().__init__("\n  ".join(heading + shown))

    def as_json(self) -> list[dict[str, object]]:
        """Lists the problems as `--json` prints them."""
        return [
            {"path": p.path, "message": p.message, "line": p.line, "file": p.file or None}
            for p in self.errors
        ]


class Unreadable(ConfigError):
    """Stops a reader that knows the line but not the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line

    def in_file(self, file: str) -> Problem:
        """Makes the error for which `file` is skipped."""
        return Problem.on_line(file, self.line, "error", str(self))


def did_you_mean(word: str, known: Iterable[str], *, clause: bool = False) -> str:
    """Suggests the closest known word, if any, as a sentence or a clause to end a message with."""
    if not (meant := closest(word[:100], tuple(known))):
        return ""
    return f"; did you mean {meant}?" if clause else f" Did you mean '{meant}'?"


def quoted(value: object, width: int = 80) -> str:
    """Shows the start of a value in a message."""
    text = repr(value)
    return text if len(text) <= width else f"{text[:width]}…"


def listed(names: Iterable[str], most: int = 50) -> str:
    """Shows the first names in order, and counts the rest."""
    ordered = sorted(names)
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more
