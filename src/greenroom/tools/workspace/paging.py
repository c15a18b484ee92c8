"""Picks numbered lines out of a file that arrives in chunks, in bounded memory."""

import codecs

from greenroom.tools.tool import ToolError
from greenroom.tools.workspace.base import OUTPUT_CHARACTERS

_LINE_CHARACTERS = 4000


class Page:
    def __init__(self, first: int, limit: int) -> None:
        self._first, self._limit = first, limit
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._number = 1  # of the line being read
        self._unfinished = ""
        self._rows: list[str] = []
        self._room = OUTPUT_CHARACTERS
        self._more = False

    def feed(self, chunk: bytes, *, last: bool) -> bool:
        """Whether the next chunk is wanted."""
        *lines, rest = (self._unfinished + self._decoder.decode(chunk, last)).split("\n")
        self._unfinished = rest[: _LINE_CHARACTERS + 2]
        if last and rest:
            lines.append(rest)
        skipped = min(len(lines), max(0, self._first - self._number))
        self._number += skipped
        for line in lines[skipped:]:
            line = line.removesuffix("\r")
            if len(line) > _LINE_CHARACTERS:
                line = f"{line[:_LINE_CHARACTERS]} [line cut]"
            row = f"{self._number:6}\t{line}"
            self._room -= len(row) + 1
            if self._room < 0 or len(self._rows) == self._limit:
                self._more = True
                return False
            self._rows.append(row)
            self._number += 1
        return not last

    def text(self) -> str:
        if self._number == 1:
            return "The file is empty."
        if not self._rows:
            raise ToolError(f"the file ends at line {self._number - 1}. Use a smaller offset.")
        note = [f"[Cut here. Continue with offset={self._number}.]"] if self._more else []
        return "\n".join(self._rows + note)
