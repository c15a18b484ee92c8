"""Turns what a command printed for a terminal into the text that the terminal would end up with."""

import re

from greenroom.threads import end_if_stopped

_CODE = re.compile(
    r"(?P<back>\r)(?!\n|\Z)"  # CRLF is a file's line end, which the model may need to see
    r"|(?P<rubouts>\x08+)"
    r"|\x1b\[(?P<number>[0-9]{0,4})[0-?]*+[ -/]*+(?P<command>[@-~])"
    r"|\x1b[\]P_^][^\x07\x1b\n]*+(?:\x07|\x1b\\)"  # titles, links and images
    r"|\x1b[ -/]*+[0-~]?"
)
_MOVE = re.compile(r"\x1b\[[0-9]*[ABEFGK]")
_STATES = 4  # that start alike, on average, in a line that is a progress bar
_REDRAWN = "[Lines that were redrawn show only their last state. `| cat -v` shows them all.]"


def has_codes(printed: str) -> bool:
    """Whether a terminal might show anything else than this text."""
    return any(sign in printed for sign in "\r\x08\x1b")


def as_shown(printed: str) -> str:
    """Drops escape codes, and keeps the last state of each line that was redrawn."""
    screen = _Screen()
    for line in re.findall(r".*\n|.+", printed):
        end_if_stopped()
        end, redraws = 0, "\r" in line and _is_redrawn(line)
        for code in _CODE.finditer(line):
            if redraws or not code["back"]:
                screen.write(line[end : code.start()])
                screen.obey(code)
                end = code.end()
        screen.write(line[end:])
    text = "\n".join(map("".join, screen.lines))
    return "\n".join([text.rstrip("\n"), _REDRAWN]) if screen.redrawn else text


def _is_redrawn(line: str) -> bool:
    """Tells a progress bar from data with carriage returns, such as a field of a CRLF file."""
    if _MOVE.search(line):
        return True
    states = [_CODE.sub("", state) for state in line.split("\r")]
    starts = {"".join(filter(str.isalpha, state))[:3] for state in states if state.strip()}
    return len(states) >= _STATES * len(starts)


class _Screen:
    """Follows the cursor by whole lines: text at the start of a line replaces all of that line."""

    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]  # of characters, to grow and shrink in place
        self.redrawn = False
        self._row = 0
        self._at_start = True

    def write(self, text: str) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                if self._row + 1 == len(self.lines):
                    self.lines.append([])
                self._go(self._row + 1)
            if self._at_start and part.strip("\r"):
                self._replace(part)
                self._at_start = False
            elif not (self._at_start and self.lines[self._row]):
                self.lines[self._row] += part

    def obey(self, code: re.Match[str]) -> None:
        command, number = code["command"], int(code["number"] or 0)
        if code["back"] or (command == "G" and number <= 1):
            self._at_start = True
        elif code["rubouts"]:
            del self.lines[self._row][-len(code["rubouts"]) :]
        elif command in ("A", "F"):
            self._go(self._row - (number or 1))
        elif command in ("B", "E"):
            self._go(self._row + (number or 1))
        elif command == "K" and (number or self._at_start):
            self._replace("")

    def _go(self, row: int) -> None:
        self._row, self._at_start = max(0, min(row, len(self.lines) - 1)), True

    def _replace(self, line: str) -> None:
        self.redrawn |= bool("".join(self.lines[self._row]).strip())
        self.lines[self._row] = list(line)
