"""Replaces text in a file's bytes, so that all the rest stays as it was, and shows the change."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from greenroom.diffs import write_diff
from greenroom.sandbox.workspace import MAX_FILE_BYTES
from greenroom.threads import end_if_stopped
from greenroom.tools.tool import ToolError
from greenroom.tools.workspace.base import is_binary

MOST_REPLACED = 1_000_000
# In Shift-JIS, GBK and Big5, the second byte of a character can look like ASCII.
_SECOND_BYTE = re.compile(rb"(?<=[\x81-\xfe])[0-9@-~]")
_WHITESPACE = b" \t\n\r\f\v"
_CONTEXT = 3
_COMPARED_LINES = 100_000  # of each side, from the first change on
_DIFF_CHARACTERS = 200_000
_CUT = "[diff cut]\n"
_BLOCK = 4096


def replace_text(content: bytes, old: bytes, new: bytes, *, every: bool) -> tuple[bytes, int]:
    """Replaces text. Either line end matches either, and new lines get their neighbours'."""
    if not old:
        raise ToolError("old_string is empty. To create or replace a whole file, use WriteFile.")
    old, new = _with_lf(old), _with_lf(new)
    if old == new:
        raise ToolError("old_string and new_string are the same. Say what should change.")
    foreign = not is_utf8(content)
    if foreign and not (old + new).isascii():
        raise ToolError(
            "the file is not UTF-8, so other characters than ASCII would damage it. Keep both "
            "strings to ASCII, or change it with a command that keeps its encoding."
        )
    searched = _with_lf(content) if b"\n" in old else content
    if not (count := searched.count(old)):
        raise ToolError(f"old_string is not in the file. {_hint(content, old)}")
    if not every and searched.find(old, searched.find(old) + 1) >= 0:
        raise ToolError(
            f"old_string occurs {max(2, count)} times. Add surrounding "
            "lines to single one out, or set replace_all."
        )
    if count > MOST_REPLACED or len(content) + count * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(
            f"an edit replaces at most {MOST_REPLACED:,} matches, and leaves a file of at most "
            f"{MAX_FILE_BYTES >> 20} MiB. Change the file with a command."
        )
    old_lines, new_lines = old.split(b"\n")[:-1], new.split(b"\n")
    head, tail = _shared_ends(old_lines, new_lines[:-1])
    changed = new_lines[head : len(new_lines) - 1 - tail]
    middles = {end: end.join([*changed, b""]) for end in (b"\n", b"\r\n")}
    result, done, near, last = bytearray(), 0, -1, content.rfind(b"\n")
    for start, stop in _matches(content, searched, old):
        if foreign and _SECOND_BYTE.match(content, start):
            raise ToolError(
                "the file is not UTF-8, and old_string may start in the middle of a character. "
                "Start it after an ASCII character, or change the file with a command."
            )
        kept = _lines(content[start:stop])[: len(old_lines)] if head or tail else []
        start += sum(map(len, kept[:head]))
        if near < min(start, last):  # the next line break, or else the last
            near = content.find(b"\n", min(start, last))
        end = b"\r\n" if near > 0 and content[near - 1 : near] == b"\r" else b"\n"
        result += content[done:start] + middles[end]
        result += b"".join(kept[len(kept) - tail :]) + new_lines[-1]
        done = stop
    return bytes(result) + content[done:], count


def _with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _matches(content: bytes, searched: bytes, old: bytes) -> Iterator[tuple[int, int]]:
    """Yields where each match in `searched` lies in `content`, which may have more CRs."""

    def past(at: int, length: int) -> int:
        while length and len(searched) < len(content):  # The CR of a CRLF counts for nothing.
            at, length = at + length, content.count(b"\r\n", at, at + length + 1)
        return at + length

    done = stop = 0
    while (found := searched.find(old, done)) >= 0:
        end_if_stopped()
        start = past(stop, found - done)
        done, stop = found + len(old), past(start, len(old))
        yield start, stop


def saved_like(before: bytes, content: bytes) -> bytes:
    """Gives new content the old file's CRLF and byte order mark, which ReadFile does not show."""
    if not content:
        return content
    if 0 < before.count(b"\n") == before.count(b"\r\n") and b"\r" not in content:
        content = content.replace(b"\n", b"\r\n")
    return BOM_UTF8 + content.removeprefix(BOM_UTF8) if before.startswith(BOM_UTF8) else content


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return not is_binary(content)


def _hint(content: bytes, old: bytes) -> str:
    if old.strip() and old.translate(None, _WHITESPACE) in content.translate(None, _WHITESPACE):
        return "It differs only in whitespace: read the lines again and copy them exactly."
    return "Read the file again and copy the text exactly, without line numbers."


def unified_diff(name: str, before: bytes, after: bytes) -> str:
    """Shows a change, or the start of a very large one."""
    if is_binary(before) or is_binary(after):
        return f"Binary files a/{name} and b/{name} differ\n" if before != after else ""
    head, tail = _unchanged_ends(before, after)
    sides = [io.BytesIO(data[head : len(data) - tail]) for data in (before, after)]
    old, new = (
        [line.decode(errors="replace") for line in islice(side, _COMPARED_LINES)] for side in sides
    )
    diff, lines_left_out = io.StringIO(), before.count(b"\n", 0, head)
    for row in write_diff(old, new, (f"a/{name}", f"b/{name}")):
        diff.write(_finished(row, lines_left_out))
        if diff.tell() > _DIFF_CHARACTERS:
            return f"{diff.getvalue()[:_DIFF_CHARACTERS]}\n{_CUT}"
    text = diff.getvalue()
    if any(side.read(1) for side in sides):  # The last of several hunks may only show the cut.
        return (text.rpartition("\n@@")[0] + "\n" if text.count("\n@@") > 1 else text) + _CUT
    return text


def _unchanged_ends(a: bytes, b: bytes) -> tuple[int, int]:
    """How many bytes at the start and at the end are whole lines that a diff does not show."""
    head = _shared_bytes(a, b)
    stop = len(a) - _shared_bytes(a[head:][::-1], b[head:][::-1])
    for _ in range(_CONTEXT + 1):
        head, stop = max(0, a.rfind(b"\n", 0, head)), a.find(b"\n", stop) + 1 or len(a)
    return head and head + 1, len(a) - stop


def _shared_bytes(a: bytes, b: bytes) -> int:
    for at in range(0, min(len(a), len(b)), _BLOCK):
        if (one := a[at : at + _BLOCK]) != (other := b[at : at + _BLOCK]):
            return at + _shared(one, other)
    return min(len(a), len(b))


def _finished(row: str, lines_left_out: int) -> str:
    if row.startswith("@@"):
        return re.sub(r"(?<=[-+])\d+", lambda start: str(int(start[0]) + lines_left_out), row)
    return row if row.endswith("\n") else row + "\n\\ No newline at end of file\n"


def _lines(data: bytes) -> list[bytes]:
    return io.BytesIO(data).readlines()


def _shared_ends(a: Sequence[bytes], b: Sequence[bytes]) -> tuple[int, int]:
    """How many lines the two have in common at the start, and after those at the end."""
    head = _shared(a, b)
    return head, _shared(a[head:][::-1], b[head:][::-1])


def _shared(a: Sequence[object], b: Sequence[object]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))
