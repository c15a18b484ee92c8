"""A test run at a worker. Each case is one part."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.evals.case import run_case
from greenroom.evals.context import TrialContext
from greenroom.evals.results import CaseResult
from greenroom.evals.selection import cases_of
from greenroom.platform.core.platform import Platform
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases.testing import CaseProgress, TestPlan, conclude_test
from greenroom.platform.runs.work_table import TESTS, Row
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import progress
from greenroom.platform.work.assignment import Assignment
from greenroom.runtime.events import Event, Listener, Outcome, RunFinished


class Cases(Assignment):
    table = TESTS
    channel = "test"

    def load(self, db: sa.Connection) -> None:
        row, plan = self.row, TestPlan.model_validate(self.row.plan)
        self._bundle, _ = load_bundle(db, row.agent, row.bundle)
        self._baseline = load_bundle(db, row.agent, plan.baseline)[0] if plan.baseline else None
        done = set(db.scalars(sa.select(progress.c.part).filter_by(work=row.id)))
        cases = cases_of(self._bundle.spec, plan.keywords, plan.repeat)
        self._left = {part: case for part, case in enumerate(cases) if part not in done}

    async def do(self) -> None:
        context = TrialContext(self.platform.runner, self._meter, self.payer)
        async with asyncio.TaskGroup() as group:
            for part, case in self._left.items():
                group.create_task(self._do_case(part, case, context))

    @staticmethod
    def conclude(platform: Platform, db: sa.Connection, row: Row, fault: str) -> None:
        conclude_test(db, row, fault=fault)

    async def _do_case(self, part: int, case: Case, context: TrialContext) -> None:
        async def run(bundle: Bundle, models: Env) -> CaseResult:
            attempt = partial(run_case, bundle, models, case, context, author=self._bundle)
            return await self.despite_outages(attempt, lambda result: result.status == "error")

        async with asyncio.TaskGroup() as group:
            own = group.create_task(run(self._bundle, self.row.models))
            baseline = group.create_task(run(self._baseline, "prod")) if self._baseline else None
        finding = CaseProgress(
            result=own.result(), baseline=baseline.result() if baseline else None
        )
        await self.platform.meter.flush()
        stored = {"work": self.row.id, "part": part, "agent": self.row.agent}
        stored["document"] = finding.document()
        await self.write(lambda db, _: upsert(db, progress, [stored]))

    @contextmanager
    def _meter(self, bundle: Bundle, models: Env, case: Case) -> Iterator[Listener]:
        """Records a trial as one run, with all its turns and its judge."""
        run = self.metered(bundle, "stage", keeps_text=True)
        trace, model = run.trace, ""

        def keep_model(event: Event) -> None:
            nonlocal model
            if isinstance(event, RunFinished):
                model = trace.model  # before the judge's takes its place

        with run.recording(case.input, models, keep_model) as hear:
            try:
                yield hear
            finally:
                outcome = trace.outcome or Outcome("error", "", "the agent did not start")
                trace.outcome, trace.model = replace(outcome, usage=trace.usage), model
