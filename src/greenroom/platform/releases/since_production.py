"""Compares a new run's cases with those of the last bundle that production ran."""

from collections.abc import Sequence

import sqlalchemy as sa

from greenroom.agents.file_store import ReadFiles
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.schema import Spec
from greenroom.evals.changed_cases import changed_cases
from greenroom.evals.results import SinceProduction
from greenroom.evals.selection import Selection, cases_of, dataset_files
from greenroom.platform.core.operations import Tx
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases.case_rows import Document, cases_in
from greenroom.platform.storage.files import reader_beside
from greenroom.platform.storage.tables import releases, test_cases, test_runs

MOST_REMOVED = 100  # that a run names


def last_released(db: sa.Connection, slug: str) -> tuple[Bundle, int] | None:
    """Returns the bundle and version that production runs, or ran until it was stopped."""
    latest = releases.select().filter_by(agent=slug).order_by(releases.c.id.desc()).limit(1)
    row = db.execute(latest).first()
    return (load_bundle(db, slug, row.bundle)[0], row.version) if row else None


def released_as(db: sa.Connection, bundle: Bundle) -> int | None:
    """Returns the version as which production last ran a bundle, if it ever has."""
    released = sa.select(releases.c.version).filter_by(agent=bundle.slug, bundle=bundle.hash)
    version: int | None = db.scalar(released.order_by(releases.c.id.desc()).limit(1))
    return version


def stored_cases(
    tx: Tx, bundle: Bundle, keywords: Sequence[str] = (), repeat: int | None = None
) -> Selection:
    """Selects a bundle's cases. Its datasets are read outside the transaction."""
    if not bundle.spec.datasets:
        return cases_of(bundle.spec, keywords, repeat)
    args = bundle.spec, keywords, repeat, reader_beside(tx.db)
    key, no_cases = (bundle.hash, tuple(keywords), repeat), Selection(bundle.spec, [], None)
    return tx.apart(_with_rows, *args, key=key, meanwhile=no_cases)


def _with_rows(
    spec: Spec, keywords: Sequence[str], repeat: int | None, read: ReadFiles
) -> Selection:
    return cases_of(spec, keywords, repeat, files=read(dataset_files(spec)))


def compare_cases(tx: Tx, before: Bundle, after: Bundle) -> tuple[list[str], list[str]]:
    """Names the cases that are gone and those that differ, like `changed_cases`."""
    args = before, after, reader_beside(tx.db)
    if not any(member.spec.datasets for member in (*before.walk(), *after.walk())):
        return changed_cases(*args)
    none: tuple[list[str], list[str]] = [], []
    return tx.apart(changed_cases, *args, key=(before.hash, after.hash), meanwhile=none)


def since_production(
    tx: Tx, bundle: Bundle, models: Env, names: Sequence[str]
) -> tuple[SinceProduction | None, dict[str, Document]]:
    """Compares all of a bundle's cases. Also returns each one's columns, by its name."""
    if (released := last_released(tx.db, bundle.slug)) is None:
        return None, {}
    live, version = released
    known = dict.fromkeys(stored_cases(tx, live).names)
    edited = set(compare_cases(tx, live, bundle)[1])
    run = _last_pass(tx.db, live, models)
    verdicts = cases_in(run or "", "name", "status").where(test_cases.c.status != "skipped")
    passed = {row.name: row.status == "passed" for row in tx.db.execute(verdicts)}

    def columns(name: str) -> Document:
        if name not in known:
            return {"change": "new"}
        if name in edited or name.rpartition(" (fallback ")[0] in edited:
            return {"change": "edited"}
        return {"passed_before": passed.get(name)}

    found = {name: columns(name) for name in names}
    removed = [name for name in known if name not in found]
    since = SinceProduction(
        agent=bundle.slug,
        version=version,
        bundle=live.hash,
        run=run,
        counts={"removed": len(removed)},
        removed=removed[:MOST_REMOVED],
    )
    return since, found


def _last_pass(db: sa.Connection, live: Bundle, models: Env) -> str | None:
    """Returns the id of a bundle's latest full pass, on the same models if there is one."""
    passes = sa.select(test_runs.c.id).filter_by(
        agent=live.slug, bundle=live.hash, full=True, status="passed"
    )
    found: str | None = db.scalar(
        passes.order_by(test_runs.c.models != models, test_runs.c.number.desc()).limit(1)
    )
    return found
