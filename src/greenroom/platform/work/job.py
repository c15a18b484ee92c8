"""A job at a worker. Each start goes on from the job's log, until the job waits or ends."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from greenroom.platform.core.platform import Platform
from greenroom.platform.core.settings import load_settings
from greenroom.platform.metering.canary_runs import Placement
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.runs import event_log
from greenroom.platform.runs.job_records import JobPlan, Opening
from greenroom.platform.runs.job_table import (
    JOBS,
    abandon_job,
    awaits_approval,
    report_of,
    stop_job,
    user_of,
    with_log,
)
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.database import outlasting_outages
from greenroom.platform.storage.tables import canaries
from greenroom.platform.work.assignment import Assignment
from greenroom.platform.work.job_writer import JobWriter
from greenroom.runtime.call import Answer, Call, CallWorkspace, Durability, Repo
from greenroom.runtime.events import Event, RunFinished, RunStarted
from greenroom.runtime.served.jobs import job_status
from greenroom.runtime.transcript import decode

_LAST_WRITE_S = 2  # for what a job had finished when its worker was told to stop


class JobRun(Assignment):
    table = JOBS
    channel = "job"

    def load(self, db: sa.Connection) -> None:
        self.row = row = with_log(self.platform, db, self.row)
        self._bundle, _ = load_bundle(db, row.agent, row.bundle)
        self._placement = Placement(**row.placement) if row.placement else None
        self._monitored_by = self._bundle if row.env == "prod" else None
        if self._placement and self._placement.on_canary:
            against = sa.select(canaries.c.against_bundle).filter_by(id=self._placement.canary)
            self._monitored_by, _ = load_bundle(db, row.agent, db.scalars(against).one())
        self._keeps_text = load_settings(db).keeps_text(row.agent, row.env)
        read_to = event_log.last_number(db, row.id)
        self._writer = JobWriter(self.platform, row, self._bundle, self.write, read_to)

    async def do(self) -> None:
        writer = self._writer
        writing = asyncio.create_task(writer.keep_flushing())
        running = asyncio.create_task(self._run_to_its_stop())
        try:
            done, _ = await asyncio.wait([writing, running], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            writer.close()
            if running.cancel():
                await asyncio.wait([running])
                # Before Python 3.11.3, a timeout in a cancelled task raises the second.
                with suppress(TimeoutError, asyncio.CancelledError):
                    async with asyncio.timeout(_LAST_WRITE_S):
                        await writer.flush()
            writing.cancel()
            await asyncio.wait([writing])

    async def finish(self) -> None:
        await self.platform.meter.flush()  # whoever sees the end sees the cost
        await self.write(self._stop, changing=True)

    @staticmethod
    def conclude(platform: Platform, db: sa.Connection, row: Row, fault: str) -> None:
        abandon_job(platform, db, row, "failed", fault)

    async def _run_to_its_stop(self) -> None:
        self._answer = await self.despite_outages(self._run, lambda a: a.status == "error")
        if self._answer.status == "error":
            self._writer.hear(RunFinished(self._answer.outcome()))
        await self._writer.flush()

    async def _run(self) -> Answer:
        row, writer, platform = self.row, self._writer, self.platform
        await writer.settle()
        opening, earlier = await outlasting_outages(partial(platform.database.read, self._read))
        if _was_cut_short(earlier):
            writer.log("The job was interrupted. It goes on from its last step.\n")
        plan = JobPlan.model_validate(row.plan)
        repo = Repo(plan.repo, plan.ref, plan.base)
        call = Call(
            (),
            system=opening.system,
            client_tools=() if plan.payer else opening.client_tools,  # A follow-up runs none.
            output=opening.output,
            files=() if any(e.type == "run_started" for e in earlier) else opening.attachments,
            durability=Durability(writer.store, earlier, writer.run_s),
            workspace=CallWorkspace(
                opening.files, log=writer.log, repo=repo, store=writer, job=row.id
            ),
            caller=self.payer,
            user=user_of(row),
            timeout_s=plan.timeout_s,
        )
        run = self.metered(
            self._bundle,
            row.env,
            keeps_text=self._keeps_text,
            user=call.user,
            monitored_by=self._monitored_by,
            placement=self._placement,
        )
        return await run.run_admitted(call, self._hear)

    def _hear(self, event: Event) -> None:
        # A failure may be an outage's, after which the run goes on. It is stored once it stands.
        if not (
            isinstance(event, RunFinished) and not event.task and event.outcome.status == "error"
        ):
            self._writer.hear(event)

    def _read(self, db: sa.Connection) -> tuple[Opening, list[Event]]:
        kinds = {Opening.type, *event_log.EVENTS} - {"logged"}
        first, *rest = (
            stored
            for stored in event_log.read(db, self.platform.cipher, self.row.id, kinds)
            if stored.number <= self._writer.read_to
        )
        return decode(Opening, first.document), [stored.event for stored in rest]

    def _stop(self, db: sa.Connection, row: Row) -> None:
        answer, writer = self._answer, self._writer
        unread, answered = writer.news(db)
        status = job_status(answer)
        if status == "waiting":
            goes_on = answered or not awaits_approval(db, row.id)
        else:
            goes_on = status == "passed" and bool(unread)
        report = report_of(self.platform, db, row).with_changes(answer)
        report = replace(report, result=answer.text, error=answer.reason)
        stop_job(
            self.platform,
            db,
            row,
            status,
            report,
            turns=answer.turns,
            goes_on=goes_on,
            unread=unread,
        )


def _was_cut_short(log: list[Event]) -> bool:
    ends = (e for e in reversed(log) if isinstance(e, RunStarted | RunFinished) and not e.task)
    return isinstance(next(ends, None), RunStarted)
