"""Compares a new run's cases with those of the last bundle that production ran."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.evals.changed_cases import changed_cases
from greenroom.evals.results import SinceProduction
from greenroom.evals.selection import Selection, cases_of, dataset_files
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases.case_rows import Document, cases_in
from greenroom.platform.storage.files import contents_of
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
    db: sa.Connection, bundle: Bundle, keywords: Sequence[str] = (), repeat: int | None = None
) -> Selection:
    files = contents_of(db, dataset_files(bundle.spec))
    return cases_of(bundle.spec, keywords, repeat, files=files)


def since_production(
    db: sa.Connection, bundle: Bundle, models: Env, names: Sequence[str]
) -> tuple[SinceProduction | None, dict[str, Document]]:
    """Compares all of a bundle's cases. Also returns each one's columns, by its name."""
    if (released := last_released(db, bundle.slug)) is None:
        return None, {}
    live, version = released
    known = dict.fromkeys(stored_cases(db, live).names)
    edited = set(changed_cases(live, bundle, partial(contents_of, db))[1])
    run = _last_pass(db, live, models)
    verdicts = cases_in(run or "", "name", "status").where(test_cases.c.status != "skipped")
    passed = {row.name: row.status == "passed" for row in db.execute(verdicts)}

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
    """One on the same models, if there has been one."""
    passes = sa.select(test_runs.c.id).filter_by(
        agent=live.slug, bundle=live.hash, full=True, status="passed"
    )
    found: str | None = db.scalar(
        passes.order_by(test_runs.c.models != models, test_runs.c.number.desc()).limit(1)
    )
    return found
