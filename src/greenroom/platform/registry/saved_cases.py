"""Cases that were saved on the server. Each outlasts `apply` until the agent's file has it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from greenroom.agents.problems import quoted
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import Dataset, Fields, row_lines
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.validate import validate_spec
from greenroom.errors import GreenroomError
from greenroom.platform.core.operations import Tx
from greenroom.platform.registry.versions import AgentRow, current
from greenroom.platform.storage.files import contents_of
from greenroom.platform.storage.tables import saved_cases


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
    by_slug = {entry.slug: entry for entry in entries}
    warnings: dict[str, list[str]] = {}
    for row in tx.db.execute(saved_cases.select().order_by("created_at", "id")).all():
        if (entry := by_slug.get(row.agent)) is None:
            continue
        saved = saved_case(tx, row.id)
        lacking = saved and not repeated_in(tx.db, entry.spec, Case.model_validate(saved[1]))
        what = _described(row)
        if saved and lacking and not drop:
            spec = entry.spec.document()
            spec["tests"] = [*spec.get("tests", []), saved[1]]
            kept = validate_spec(spec, slug=entry.slug)
            by_slug[entry.slug] = entry.model_copy(update={"spec": kept})
            warnings.setdefault(entry.slug, []).append(
                f"The file lacks {what}, so it is kept. Bring it into the file with `greenroom "
                f"runs to-test {row.id}`, or remove it with `greenroom apply --drop-saved-cases`."
            )
            continue
        tx.db.execute(saved_cases.delete().filter_by(id=row.id))
        if lacking:
            warnings.setdefault(entry.slug, []).append(f"This removes {what}.")
    return list(by_slug.values()), warnings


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


def repeated_in(db: sa.Connection, spec: Spec, case: Case) -> Case | None:
    """Finds the case or the dataset's row that has this one's name, or all else that it has."""
    own = (each for each in spec.tests if not isinstance(each, Dataset))
    return next((each for each in (*own, *_like_rows(db, spec, case)) if case.repeats(each)), None)


def _like_rows(db: sa.Connection, spec: Spec, case: Case) -> Iterator[Case]:
    for frozen in contents_of(db, (each.file for each in spec.datasets)).values():
        with suppress(GreenroomError, ValueError, AttributeError):  # Saving it says what is wrong.
            for row in map(json.loads, row_lines(frozen)):
                if row.get("name") == case.name:
                    yield Case(name=case.name, input="-")
                elif row.get("input") == case.input:
                    yield Case.model_validate(row)
