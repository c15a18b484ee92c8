"""Names for rows that have none. A name comes from what its row asks, and never from its place."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from greenroom.agents.spec.checks import Checks
from greenroom.agents.spec.dataset import Fields

_LONGEST = 60
_OF_THE_VERDICT = {*Checks.model_fields, "repeat", "min_pass", "timeout_s"}


def name_for(inputs: Sequence[str]) -> str:
    """Gives a case's messages on one line. A mark stands for what does not fit."""
    text = " ".join(" / ".join(inputs).split())
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST].rstrip()}… {_mark(text)}"


def unique_names(
    rows: Sequence[Fields], asked: Sequence[str], dataset: str, taken: set[str]
) -> list[str]:
    """Names each row, by what it has `asked` if it has no name, and adds the names to `taken`.

    A name that another entry has taken gets the dataset's beside it.
    """
    marks = [_mark({k: v for k, v in row.items() if k not in _OF_THE_VERDICT}) for row in rows]
    situations = defaultdict(set)
    for row, text, mark in zip(rows, asked, marks, strict=True):
        if "name" not in row:
            situations[text].add(mark)
    elsewhere, names, tries = frozenset(taken), [""] * len(rows), Counter[str]()
    for at in sorted(range(len(rows)), key=lambda at: "name" not in rows[at]):
        told_apart = f" {marks[at]}" if len(situations[asked[at]]) > 1 else ""
        wanted = rows[at].get("name") or (asked[at] or dataset[:_LONGEST]) + told_apart
        if wanted in elsewhere:
            wanted = f"{wanted[:120]} ({dataset[:_LONGEST]})"
        name = wanted
        while name in taken:
            tries[wanted] += 1
            name = f"{wanted[:190]} ({tries[wanted] + 1})"
        taken.add(name)
        names[at] = name
    return names


def _mark(value: object) -> str:
    return "#" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
