"""What is wrong with a spec, and where."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from greenroom.errors import ConfigError
from greenroom.spelling import closest
from greenroom.text import escaped_line

Location = tuple[str | int, ...]
Lines = Mapping[Location, int]

_SHOWN = 100


@dataclass(frozen=True, slots=True)
class Fault:
    path: str  # such as `tests[0].workspace.check`; empty for the whole document
    message: str
    line: int | None = None
    file: str | None = None

    @classmethod
    def at(cls, location: Location, message: str, lines: Lines | None = None) -> "Fault":
        """A field that is missing is reported on the line of what should hold it."""
        holders = (location[:end] for end in range(len(location), -1, -1))
        line = next((lines[holder] for holder in holders if lines and holder in lines), None)
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:80]}" for s in location)
        return cls(escaped_line(path.removeprefix(".")), escaped_line(message), line)

    def __str__(self) -> str:
        place = self.file
        if self.line:
            place = f"{self.file}:{self.line}" if self.file else f"line {self.line}"
        return ": ".join(filter(None, (place, self.path, self.message)))


class SpecError(ConfigError):
    def __init__(self, errors: Iterable[Fault]) -> None:
        self.errors = sorted(dict.fromkeys(errors), key=lambda f: (f.file or "", f.line or 0))
        shown = [str(fault) for fault in self.errors[:_SHOWN]]
        if len(self.errors) > _SHOWN:
            shown.append(f"and {len(self.errors) - _SHOWN} more")
        heading = [f"{len(self.errors)} problems:"] if len(shown) > 1 else []
        super().__init__("\n  ".join(heading + shown))


def near_miss(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    meant = closest(word[:100], tuple(choices))
    return f" Did you mean '{meant}'?" if meant else ""
