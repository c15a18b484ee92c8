"""A test run at a worker, which stores its trials in batches and goes on from those stored."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.evals.case import CaseRun
from greenroom.evals.context import TrialContext
from greenroom.evals.results import LOST, CaseResult, Trial
from greenroom.evals.schedule import CostCap, Ledger, OpenCase, TrialKey, run_trials
from greenroom.evals.selection import cases_of, dataset_files
from greenroom.evals.trial import CaseRunner
from greenroom.platform.core.platform import Platform
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases import case_rows
from greenroom.platform.releases.case_rows import PAGE, Batch, Verdict
from greenroom.platform.releases.trial_meter import metered_trial
from greenroom.platform.releases.verdicts import (
    TestPlan,
    conclude_test,
    note_cost_limit,
    store_findings,
    store_last_findings,
)
from greenroom.platform.runs.work_table import TESTS, Row
from greenroom.platform.storage.database import OUTAGE
from greenroom.platform.storage.files import contents_of
from greenroom.platform.storage.tables import test_cases
from greenroom.platform.work.assignment import Assignment
from greenroom.platform.work.leases import holds_lease
from greenroom.runtime.events import Listener

GATHER_S = 0.1  # for which a batch may wait to fill. One with a failure does not.


class Cases(Assignment):
    table = TESTS
    channel = "test"

    def load(self, db: sa.Connection) -> None:
        row, plan = self.row, TestPlan.model_validate(self.row.plan)
        self._bundle, _ = load_bundle(db, row.agent, row.bundle)
        self._baseline = load_bundle(db, row.agent, plan.baseline)[0] if plan.baseline else None
        left = case_rows.cases_in(row.id, "name", "place").where(test_cases.c.ended.is_(None))
        self._places: dict[str, int] = dict(db.execute(left).all())
        files = contents_of(db, dataset_files(self._bundle.spec))
        self._left = cases_of(self._bundle.spec, repeat=plan.repeat, files=files).only(self._places)
        self._earlier: dict[tuple[int, bool], dict[int, Trial]] = defaultdict(dict)
        for key, trial in case_rows.open_trials(db, row.id):
            self._earlier[key.place, key.baseline][key.number] = trial
        self._cap = CostCap(plan.max_cost_usd, case_rows.spent_by(db, row.id))
        self._ended = case_rows.last_ended(db, row.id)

    async def do(self) -> None:
        ledger = RowLedger(self, self._ended)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ledger.keep_storing())
                stopped = await run_trials(self._open_cases(), ledger, self._cap)
                ledger.close()
        except asyncio.CancelledError:
            await self._store_last(ledger.unstored)
            raise
        if stopped or self._cap.unpriced:
            await self.write(partial(note_cost_limit, stopped=stopped, warning=self._cap.unpriced))

    @staticmethod
    def conclude(platform: Platform, db: sa.Connection, row: Row, fault: str) -> None:
        conclude_test(db, row, fault=fault)

    def _open_cases(self) -> Iterator[OpenCase]:
        context = TrialContext(self.platform.runner, meter=self._meter, caller=self.payer)

        def side(case: Case, baseline: Bundle | None) -> CaseRun:
            models: Env = "prod" if baseline else self.row.models
            runner = CaseRunner(
                baseline or self._bundle, models, case, context, author=self._bundle
            )
            return CaseRun(runner, self._earlier.pop((self._places[case.name], bool(baseline)), {}))

        for case in self._left:
            other = side(case, self._baseline) if self._baseline else None
            yield OpenCase(self._places[case.name], side(case, None), other)

    async def _store_last(self, batch: Batch) -> None:
        """Stores the trials that ended just before a cancel or a stop, which count like others."""

        def store(db: sa.Connection) -> None:
            if holds_lease(db, self._worker):
                store_last_findings(db, self.row.id, batch)

        await self.platform.meter.flush()  # for what the trials that were cut short have cost
        with contextlib.suppress(*OUTAGE):
            await self.platform.database.change(store)

    def _meter(self, bundle: Bundle, models: Env, case: Case) -> AbstractContextManager[Listener]:
        return metered_trial(self.metered(bundle, "stage", keeps_text=True), models, case)


class RowLedger(Ledger):
    """Gathers findings while the last batch is stored, and holds trials back if that is slow."""

    def __init__(self, work: Cases, ended: int) -> None:
        self._work = work
        self._ended = ended
        self._storing, self._next = Batch(), Batch()
        self._begun, self._due, self._room = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._room.set()
        self._closed = False

    @property
    def unstored(self) -> Batch:
        return self._storing | self._next

    async def attempt(self, run: Callable[[], Awaitable[Trial]]) -> Trial:
        await self._room.wait()
        return await self._work.despite_outages(run, lambda trial: trial.status == "error")

    def tried(self, key: TrialKey, trial: Trial, case: OpenCase) -> None:
        self._next.trials[key] = trial
        if case.missing() and (result := case.own.result()):
            self._next.verdicts[key.place] = Verdict(result)
        self._added(trial.status in LOST)

    def ended(self, place: int, result: CaseResult, baseline: CaseResult | None) -> None:
        self._ended += 1
        self._next.verdicts[place] = Verdict(result, baseline, self._ended)
        self._added(result.status in LOST)

    def dropped(self, case: OpenCase) -> None:
        """Does nothing, since the case's trials have their rows already."""

    def close(self) -> None:
        """Tells `keep_storing` to return once everything is stored."""
        self._closed = True
        self._added(urgent=True)

    async def keep_storing(self) -> None:
        while not self._closed or self._next:
            await self._begun.wait()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(GATHER_S):
                    await self._due.wait()
            self._storing, self._next = self._next, Batch()
            self._begun.clear()
            self._due.clear()
            self._room.set()
            if self._storing:
                await self._work.platform.meter.flush()
                await self._work.write(partial(store_findings, batch=self._storing))
            self._storing = Batch()

    def _added(self, urgent: bool) -> None:
        self._begun.set()
        if full := len(self._next) >= PAGE:
            self._room.clear()
        if urgent or full:
            self._due.set()
