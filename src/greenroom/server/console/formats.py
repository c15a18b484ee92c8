"""Numbers, times and diffs, as the pages show them."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from greenroom.agents.limits import unstorable
from greenroom.agents.problems import SpecError
from greenroom.amounts import exact_money, money
from greenroom.diffs import Line, read_diff
from greenroom.platform.storage.types import now

_FILE = re.compile(r"^diff --git (.*)\n", re.MULTILINE)
_BODY = re.compile(r"^(?=@@ |GIT binary patch$)", re.MULTILINE)


def whole(count: float) -> str:
    return f"{count:,.0f}"


def number(count: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= max(size * 0.99995, 10_000):
            return f"{count / size:.1f}".removesuffix(".0") + unit
    return whole(count)


def seconds(length: float) -> str:
    if length < 0.9995:
        return f"{length * 1000:.0f} ms"
    if length < 59.95:
        return f"{length:.1f} s"
    return "{} min {} s".format(*divmod(round(length), 60))


def milliseconds(length: float | None) -> str:
    return "—" if length is None else seconds(length / 1000)


def ago(time: datetime) -> str:
    passed = (now() - time).total_seconds()
    if not -60 < passed < 7 * 86_400:
        return f"{time.day} {time:%b %Y}"
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if passed >= size:
            return f"{passed // size:.0f} {unit} ago"
    return "just now"


def ahead(time: datetime) -> str:
    left = (time - now()).total_seconds()
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if left >= 2 * size:
            return f"in {left // size:.0f} {unit}"
    return "in under 2 min"


def indented(text: str) -> str:
    """Indents JSON for reading. Any other text stays as it is."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return as_json(value) if isinstance(value, dict | list) else text


def as_json(value: Any) -> str:
    """Writes JSON, indented unless the value is past a document's limits."""
    try:
        unstorable(value)
    except SpecError:
        return json.dumps(value, ensure_ascii=False)
    return json.dumps(value, indent=2, ensure_ascii=False)


def place(env: str) -> str:
    return "production" if env == "prod" else env


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(money, exact_money, whole, number, seconds, milliseconds),
        *(ago, ahead, indented, place),
    )
}


class FileChange(NamedTuple):
    path: str
    change: str
    diff: str  # empty when there is no text to show


def file_changes(patch: str) -> Iterator[FileChange]:
    """Splits a git patch by file. A changed line has a sign first, so none reads as a header."""
    parts = _FILE.split(patch)[1:]
    for names, rest in zip(parts[::2], parts[1::2], strict=True):
        header, body, *_ = (*_BODY.split(rest, maxsplit=1), "")
        moved = re.search(r"^(?:rename|copy) to (.*)", header, re.MULTILINE)
        path = moved[1] if moved else names[len(names) // 2 + 1 :].replace("b/", "", 1)
        kinds = {"new file": "added", "deleted file": "deleted", "similarity": "renamed"}
        change = next(
            (word for start, word in kinds.items() if header.startswith(start)), "modified"
        )
        binary = body.startswith("GIT")
        yield FileChange(path, f"{change}, binary" if binary else change, "" if binary else body)


def diff_lines(diff: str) -> Iterator[Line]:
    for line in read_diff(diff):
        if line.kind != "gap":
            yield line
        elif max(line.old or 0, line.new or 0) > 1:  # nothing is left out above a first line
            yield Line("gap")
