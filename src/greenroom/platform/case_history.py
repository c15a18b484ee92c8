"""How each of an agent's cases fared, version by version."""

from dataclasses import dataclass

import sqlalchemy as sa

from greenroom.platform.operations import Tx, reads
from greenroom.platform.storage.tables import test_runs
from greenroom.platform.test_runs import TestRun

VERSIONS = 10


@dataclass(frozen=True)
class CaseHistory:
    runs: list[TestRun]  # each version's latest full run on stage's models, newest version first
    cases: dict[str, list[dict[str, object] | None]]  # its result in each of those, if it had one


@reads("user")
def case_history(tx: Tx, slug: str) -> CaseHistory:
    tx.caller.require_agents([slug])
    latest = (
        sa.select(sa.func.max(test_runs.c.number))
        .filter_by(agent=slug, models="stage", full=True)
        .where(test_runs.c.status.in_(["passed", "failed"]))
        .group_by(test_runs.c.version)
        .order_by(test_runs.c.version.desc())
        .limit(VERSIONS)
    )
    query = test_runs.select().where(test_runs.c.number.in_(latest))
    runs = [TestRun.model_validate(r) for r in tx.db.execute(query.order_by(sa.desc("version")))]
    by_name = [{result["name"]: result for result in run.results} for run in runs]
    names = dict.fromkeys(name for results in by_name for name in results)
    return CaseHistory(runs, {name: [results.get(name) for results in by_name] for name in names})
