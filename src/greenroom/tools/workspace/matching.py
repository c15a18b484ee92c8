"""Globs and regular expressions that a model wrote, run under a time limit."""

import fnmatch
import re
import time
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from pathlib import Path

import regex

from greenroom.regexes import has_huge_repeats, has_recursion, longest_text
from greenroom.sandbox.workspace import MAX_FILE_BYTES
from greenroom.threads import end_if_stopped
from greenroom.tools.tool import ToolError

MATCH_TIMEOUT_S = 5.0
_LONGEST_BRANCH = 1000  # `regex` prepares a plain text such as aaa… in cubic time
_MOST_EXPANDED = 20_000  # characters of a glob, with its braces written out
_MOST_LINES = 5000
_SHOWN_CHARACTERS = 300
# These see past the end of a line, so a search of the whole text could miss a match.
_SEES_PAST_A_LINE = regex.compile(r"\\[AZz]|\(\?(<?!|>)|[*+?}]\+")
_TOO_SLOW = "the pattern takes too long to match. Simplify it, and avoid nested repeats."


class Glob:
    def __init__(self, pattern: str) -> None:
        import bracex
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.NEGATE | glob.NEGATEALL
        flags |= 0 if "/" in pattern else glob.MATCHBASE
        if regex.fullmatch(r"\*\.\w+([, ]+\*\.\w+)+", pattern):  # such as *.js, *.ts
            pattern = "{" + regex.sub("[, ]+", ",", pattern) + "}"
        self.text = pattern.removeprefix("./") + ("**" if pattern.endswith("/") else "")
        # The folders that it starts with, which hold all that it can match.
        self.folder = "".join(f"{part}/" for part in takewhile(_is_name, self.text.split("/")[:-1]))
        # Brackets are a set of characters, and also part of many a name, as in app/[id]/page.tsx.
        readings = {self.text, regex.sub(r"(?<!\\)\[", r"\\[", self.text)}
        try:
            if sum(map(len, bracex.iexpand(self.text, limit=400))) > _MOST_EXPANDED:
                raise ValueError(f"its braces make over {_MOST_EXPANDED:,} characters")
            wanted, unwanted = glob.translate(sorted(readings), flags=flags, limit=400)
            self._wanted = regex.compile("|".join(wanted) or "(?!)")
            self._unwanted = regex.compile("|".join(unwanted) or "(?!)")
        except Exception as error:  # wcmatch's own errors are not public
            raise ToolError(f"bad glob pattern ({error}). Try a simpler one.") from None
        # For paths from `folder`, while they are listed.
        self.may_match = re.compile(_roughly(self.text.removeprefix(self.folder))).match

    def select(self, names: Iterable[str]) -> list[str]:
        def is_selected(name: str) -> bool:
            end_if_stopped()
            wanted = self._wanted.match(name, timeout=MATCH_TIMEOUT_S)
            return bool(wanted) and not self._unwanted.match(name, timeout=MATCH_TIMEOUT_S)

        try:
            return list(filter(is_selected, names))
        except TimeoutError:
            raise ToolError(_TOO_SLOW) from None


def _roughly(glob: str) -> str:
    """Makes a quick, linear expression that matches all that a glob does, and more."""
    import bracex

    readings = [re.sub("^/+|(?<=/)/+", "", each) for each in bracex.expand(glob, keep_escapes=True)]
    if any(re.search(r"^!|\\|\[!?[\^\]]|\[[^\]]*[/\[]", each) for each in readings):
        return ""  # fnmatch reads these otherwise
    readings += [each.replace("[", "[[]") for each in readings if "[" in each]
    # The * of fnmatch matches slashes too.
    return "|".join(
        fnmatch.translate(each.replace("**/", "*"))
        if "/" in each
        else "(?>(?s:.*/)?)" + fnmatch.translate(each)
        for each in readings
    )


def _is_name(part: str) -> bool:
    return part not in ("", ".", "..") and not regex.search(r"[*?\[{!\\\0]", part)


class LineSearch:
    def __init__(self, pattern: str, *, ignore_case: bool, mode: str) -> None:
        if has_huge_repeats(pattern):
            raise ToolError("the pattern's repeat counts are too large. Use * or + instead.")
        if has_recursion(pattern):
            raise ToolError("the pattern calls itself or one of its groups. Write that part out.")
        branches = re.findall(r"(?s)(?:\\.|[^|])+", pattern)
        if sum(len(each) ** 3 for each in branches) > _LONGEST_BRANCH**3:
            raise ToolError(
                f"the pattern has over {_LONGEST_BRANCH:,} characters with no | between them, or "
                "several stretches nearly as long. Search for a part of it."
            )
        try:
            self._pattern = regex.compile(pattern, regex.M | (regex.I if ignore_case else 0))
        except (regex.error, RecursionError, OverflowError, ValueError) as error:
            raise ToolError(
                f"bad regular expression ({error}). Escape special characters with a backslash."
            ) from None
        self._mode = mode
        self._longest_line = longest_text(pattern)
        self._left_out_a_line = False  # of the file that is being searched
        self._can_skip = not _SEES_PAST_A_LINE.search(pattern)

    def scan(self, files: list[tuple[Path, bytes]]) -> list[tuple[Path, list[str]]]:
        """The files with a match, each with what follows its name in each row of the result."""
        try:
            return [(path, rows) for path, data in files if (rows := self._rows(data))]
        except (TimeoutError, MemoryError):
            raise ToolError(_TOO_SLOW) from None

    def _rows(self, data: bytes) -> list[str]:
        end_if_stopped()
        self._left_out_a_line = False
        lines = self._lines(data.decode("utf-8-sig", "replace").replace("\r\n", "\n"))
        if self._mode == "content":
            rows = [f":{number}:{line}" for number, line in islice(lines, _MOST_LINES)]
        elif self._mode == "count":
            rows = [f":{count}"] if (count := sum(1 for _ in lines)) else []
        else:
            rows = ["" for _ in islice(lines, 1)]
        if len(data) > MAX_FILE_BYTES:
            rows.append(f" [only its first {MAX_FILE_BYTES >> 20} MiB were searched]")
        if self._left_out_a_line:
            rows.append(
                f" [lines of over {self._longest_line:,} characters were not searched. "
                "A pattern that repeats no group can search them]"
            )
        return rows

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        deadline = time.monotonic() + MATCH_TIMEOUT_S * 4
        start, number = 0, 1
        while start < len(text) and (hit := self._next_chance(text, start)) is not None:
            number += text.count("\n", start, hit)
            start = max(start, text.rfind("\n", start, hit) + 1)
            end = text.find("\n", start)
            line = text[start:end] if end >= 0 else text[start:]
            end_if_stopped()
            if time.monotonic() > deadline:
                raise TimeoutError
            if len(line) > self._longest_line:
                self._left_out_a_line = True
            elif start < len(text) and (
                match := self._pattern.search(line, concurrent=True, timeout=MATCH_TIMEOUT_S)
            ):
                yield number, _excerpt(line, match.start())
            start, number = start + len(line) + 1, number + 1

    def _next_chance(self, text: str, start: int) -> int | None:
        """Finds a position in the next line that may match. Returns None if no more can."""
        if self._can_skip and len(text) - start <= self._longest_line:
            worth_s = 0.005 + (len(text) - start) * 1e-7  # about what it takes line by line
            try:
                hit = self._pattern.search(text, start, concurrent=True, timeout=worth_s)
                return hit.start() if hit else None
            except TimeoutError:  # Such as [^#]*, which runs on to the end from every line.
                self._can_skip = False
        return start


def _excerpt(line: str, position: int) -> str:
    if len(line) <= _SHOWN_CHARACTERS:
        return line
    start = max(0, position - _SHOWN_CHARACTERS // 3)
    end = start + _SHOWN_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
