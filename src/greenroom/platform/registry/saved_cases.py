"""Cases that were saved on the server. Each outlasts `apply` until the agent's file has it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, islice
from typing import Any

import sqlalchemy as sa

from greenroom.agents.problems import quoted
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import MOST_ROWS, Dataset, Fields, row_lines
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.validate import validate_spec
from greenroom.errors import GreenroomError
from greenroom.json_values import has_too_many_values
from greenroom.platform.core.operations import Tx
from greenroom.platform.registry.files import load_files
from greenroom.platform.registry.versions import AgentRow, current
from greenroom.platform.storage.tables import saved_cases
from greenroom.threads import end_if_stopped


def saved_case(tx: Tx, id: str) -> tuple[str, Fields] | None:
    """Returns the agent and the case that was saved under an id, while its spec has that case."""
    row = tx.db.execute(saved_cases.select().filter_by(id=id)).first()
    if row is None or tx.caller.is_outside(row.agent):
        return None
    tests = current(tx, row.agent).spec.get("tests", [])
    return next(((row.agent, case) for case in tests if case.get("name") == row.name), None)


def keep_saved_cases(
    tx: Tx, entries: Sequence[AgentEntry], *, drop: bool
) -> tuple[list[AgentEntry], dict[str, list[str]]]:
    """Adds to each agent of a file the saved cases that it lacks. Also returns their warnings."""
    saved = defaultdict(list)
    for row in tx.db.execute(saved_cases.select().order_by("created_at", "id")).all():
        saved[row.agent].append(row)
    kept, warnings = [], defaultdict(list)
    for entry in entries:
        lacking = _lacking(tx, entry, saved[entry.slug])
        for row in saved[entry.slug]:
            what = _described(row)
            if row.id in lacking and not drop:
                warnings[entry.slug].append(
                    f"The file lacks {what}, so it is kept. Bring it into the file with `greenroom "
                    f"runs to-test {row.id}`, or remove it with "
                    "`greenroom apply --drop-saved-cases`."
                )
                continue
            tx.db.execute(saved_cases.delete().filter_by(id=row.id))
            if row.id in lacking:
                warnings[entry.slug].append(f"This removes {what}.")
        more = [] if drop else list(lacking.values())
        kept.append(tx.apart(_with_cases, entry, more, meanwhile=entry) if more else entry)
    return kept, dict(warnings)


def _lacking(tx: Tx, entry: AgentEntry, rows: Sequence[sa.Row[Any]]) -> dict[str, Fields]:
    """Finds, by id, the saved cases that the server's spec has and the entry's has not."""
    if not rows or tx.caller.is_outside(entry.slug):
        return {}
    named = {case.get("name"): case for case in current(tx, entry.slug).spec.get("tests", [])}
    cases = {row.id: named[row.name] for row in rows if row.name in named}
    repeats = repeated_in(tx, entry.spec, [Case.model_validate(each) for each in cases.values()])
    return {id: cases[id] for id, same in zip(cases, repeats, strict=True) if not same}


def _with_cases(entry: AgentEntry, cases: list[Fields]) -> AgentEntry:
    spec = entry.spec.document()
    spec["tests"] = [*spec.get("tests", []), *cases]
    return entry.model_copy(update={"spec": validate_spec(spec, slug=entry.slug)})


def left_behind(tx: Tx, agent: AgentRow, spec: dict[str, Any]) -> list[str]:
    """Warns of the saved cases that an agent has, and an earlier spec of it lacks."""
    now, then = ({case.get("name") for case in s.get("tests", [])} for s in (agent.spec, spec))
    rows = tx.db.execute(
        saved_cases.select().filter_by(agent=agent.slug).order_by("created_at", "id")
    )
    return [
        f"This removes {_described(row)}. No file has it, and version {agent.version} keeps it."
        for row in rows
        if row.name in now - then
    ]


def _described(row: sa.Row[Any]) -> str:
    return f"the case {quoted(row.name, 200)}, which {row.created_by} saved on the server"


def repeated_in(tx: Tx, spec: Spec, cases: list[Case]) -> list[Case | None]:
    """Finds for each case the case or the dataset's row that has its name, or all else it has."""
    files = load_files(tx, "datasets", (each.file for each in spec.datasets))
    none: list[Case | None] = [None] * len(cases)
    return tx.apart(_repeated, spec, files, cases, meanwhile=none)


def _repeated(spec: Spec, files: Mapping[str, bytes], cases: list[Case]) -> list[Case | None]:
    own = (each for each in spec.tests if not isinstance(each, Dataset))
    found: list[Case | None] = [None] * len(cases)
    for each in chain(own, _like_rows(files, cases)):
        end_if_stopped()
        found = [
            same or (each if case.repeats(each) else None)
            for case, same in zip(cases, found, strict=True)
        ]
    return found


def _like_rows(files: Mapping[str, bytes], cases: list[Case]) -> Iterator[Case]:
    """Passes over what is unsound, since saving it says what is wrong."""
    names, inputs = {case.name for case in cases}, {case.input for case in cases}
    for frozen in files.values():
        lines: Iterable[bytes] = ()
        with suppress(GreenroomError):
            lines = islice(row_lines(frozen), MOST_ROWS)
        for line in filterfalse(has_too_many_values, lines):
            with suppress(ValueError, AttributeError, TypeError, RecursionError):
                if (row := json.loads(line)).get("name") in names:
                    yield Case(name=row["name"], input="-")
                if row.get("input") in inputs:
                    yield Case.model_validate(row)
