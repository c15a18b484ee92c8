"""Sets the limits of a document, whether it came as YAML or as JSON."""

import math
import re
from itertools import islice
from typing import Any

from greenroom.agents.problems import Lines, Location, Problem, SpecError

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 40
MAX_VALUES = 100_000
MAX_LINES = 200_000  # of its texts. YAML indents each of them.
MAX_ALIASES = 1000
TOO_DEEP = f"Values are nested more than {MAX_DEPTH} levels deep."
TOO_LARGE = f"The document is too large: the limits are 2 MB and {MAX_VALUES:,} values."
_TOO_LONG = f"The document's texts have more than {MAX_LINES:,} lines. Move some into files."

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def unstorable(document: Any, lines: Lines | None = None) -> list[tuple[Location, str]]:
    """Lists the values that JSON or a database cannot hold.

    Raises `SpecError` at the first limit, so its time is bounded however far aliases expand.
    """
    problems: list[tuple[Location, str]] = []
    waiting: list[tuple[Location, Any]] = [((), document)]
    values = size = breaks = 0
    while waiting:
        location, value = waiting.pop()
        if isinstance(value, dict):
            values += len(value)
            parts = ((key, part) for key in islice(value, MAX_VALUES) for part in (key, value[key]))
            waiting += [((*location, str(key)), part) for key, part in parts]
        elif isinstance(value, list | tuple):
            values += len(value)
            waiting += [((*location, index), item) for index, item in enumerate(value[:MAX_VALUES])]
        elif isinstance(value, str):
            size, breaks = size + len(value), breaks + value.count("\n")
            if found := _UNSTORABLE.search(value):
                problems.append(
                    (location, f"holds U+{ord(found[0]):04X}, which is not text. Remove it.")
                )
        elif isinstance(value, float) and not math.isfinite(value):
            problems.append((location, "must be a finite number."))
        elif not isinstance(value, int | float | None):
            problems.append((location, "is not a JSON value. Put it in quotes."))
        if len(location) > MAX_DEPTH:
            raise SpecError([Problem.at(location[:3], TOO_DEEP, lines)])
        if values > MAX_VALUES or size > MAX_BYTES:
            raise SpecError([Problem("", TOO_LARGE)])
        if breaks > MAX_LINES:
            raise SpecError([Problem("", _TOO_LONG)])
    return problems
