"""What the test runs so far say of a bundle.

A pass speaks for its own bundle alone, and only when every case ran as it is written. A failure
speaks against every bundle that behaves alike, whichever kind of run found it.
"""

from collections.abc import Collection
from itertools import dropwhile

import sqlalchemy as sa

from greenroom.agents.spec.behaviour import behaviours
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.platform.releases.test_runs import SUMMARIES, TestRunSummary
from greenroom.platform.runs.work_table import UNFINISHED, Row
from greenroom.platform.storage.tables import releases, test_runs

_runs = test_runs.c


class Evidence:
    """Holds the runs of a bundle, of its subagents, and of all that behave as one of them does."""

    def __init__(self, db: sa.Connection, bundle: Bundle) -> None:
        members, alike = bundle.walk(), behaviours(bundle)
        released = sa.exists().where(
            releases.c.agent == _runs.agent, releases.c.bundle == _runs.bundle
        )
        query = SUMMARIES.add_columns(_runs.number, _runs.overrules, released.label("released"))
        self._runs: dict[str, list[Row]] = {each.slug: [] for each in members}
        same = _runs.bundle.in_([each.hash for each in members])
        kin = sa.tuple_(_runs.agent, _runs.behaviour).in_(list(alike.items()))
        query = query.where(_runs.agent.in_(alike), same | kin)
        for row in db.execute(query.order_by(_runs.number)):
            self._runs[row.agent].append(row)

    def history(self, member: Bundle) -> list[TestRunSummary]:
        """Lists the runs, oldest first, but for the passes that released an earlier bundle."""
        return [
            TestRunSummary.model_validate(run)
            for run in self._runs[member.slug]
            if run.bundle == member.hash or not (run.released and run.status == "passed")
        ]

    def has_passed(self, member: Bundle, models: Env) -> bool:
        return self._last_pass(member, models) is not None

    def failure(
        self, member: Bundle, models: Env, alike: Collection[Env] = ()
    ) -> TestRunSummary | None:
        """Finds the latest failure that no pass has answered. `alike` are the same as `models`."""
        last = self._last_pass(member, models)
        for run in reversed(self._runs[member.slug]):
            if run.overrules is None or run.models not in (models, *alike):
                continue
            if _stands(run, last) if last else run.bundle == member.hash:
                return TestRunSummary.model_validate(run)
        return None

    def passed_after(self, member: Bundle, failure: TestRunSummary) -> bool:
        """Says whether a run of any kind began after that failure, and passed."""
        later = dropwhile(lambda run: run.id != failure.id, self._runs[member.slug])
        return any((run.bundle, run.status) == (member.hash, "passed") for run in later)

    def _last_pass(self, member: Bundle, models: Env) -> Row | None:
        wanted = member.hash, models, True, "passed"
        runs = reversed(self._runs[member.slug])
        return next((r for r in runs if (r.bundle, r.models, r.full, r.status) == wanted), None)


def _stands(failure: Row, passed: Row) -> bool:
    """Says whether a failure still counts despite a pass.

    A pass answers only the failures that both began and ended before it did.
    """
    return failure.status in UNFINISHED or passed.number <= max(failure.number, failure.overrules)


def latest_pass(db: sa.Connection, run: Row) -> int:
    """Returns the number of the latest pass that a run overrules by failing now, or 0."""
    alike = (_runs.bundle == run.bundle) | (_runs.behaviour == (run.behaviour or ""))
    passes = sa.select(sa.func.max(_runs.number)).filter_by(agent=run.agent, status="passed")
    return db.scalar(passes.where(alike, _runs.full)) or 0
