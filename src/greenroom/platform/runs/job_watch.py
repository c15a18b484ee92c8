"""What is new in a job since its reader last looked. A look costs the same however long the job."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.runs import event_log
from greenroom.platform.runs.approvals import approvals_of
from greenroom.platform.runs.event_log import Stored
from greenroom.platform.runs.job_records import JobFigures, JobPlan, Report
from greenroom.platform.runs.job_table import JOBS, figures_of, report_of
from greenroom.platform.runs.jobs import JobState, LogPage, get_job, read_log
from greenroom.platform.storage.tables import records


@dataclass(frozen=True)
class JobNews:
    job: JobState
    plan: JobPlan
    figures: JobFigures
    report: Report | None  # None if the job goes on and its reader has the latest
    again: list[Stored]  # the earlier events that were asked for
    new: list[Stored]
    read_to: int  # the next look's `after`
    more: bool  # whether `new` is only the first page of what is new
    old_log: str = ""  # of a job from before jobs had events


@reads("view")
def watch_job(tx: Tx, id: str, after: int = 0, again: Collection[int] = ()) -> JobNews:
    row = JOBS.find(tx, id)  # first, so that the events are at least as new as the status
    job, plan = JobState.model_validate(row), JobPlan.model_validate(row.plan)
    if plan.format == 1:
        old = get_job.within(tx, id)
        whole = Report(old.result, old.error, old.diff, tuple(old.files_changed))
        figures = JobFigures.model_validate(old, from_attributes=True)
        return JobNews(job, plan, figures, whole, [], [], 0, False, old.logs)
    db, cipher, last = tx.db, tx.platform.cipher, event_log.last_number(tx.db, id)

    def has(kinds: Collection[object], since: int) -> bool:
        later = records.c.kind.in_(kinds) & (records.c.number > since)
        return bool(db.scalar(sa.select(sa.exists().where(records.c.log == id, later))))

    page = read_log.within(tx, id, LogPage(after=after))
    new = [Stored(entry.number, entry.event) for entry in page]
    read_to = new[-1].number if new else after
    more = bool(new) and has(event_log.EVENTS, read_to)
    report = report_of(tx.platform, db, row) if job.ended or has([Report.type], after) else None
    job.approvals = approvals_of(tx, id)
    earlier = event_log.pick(db, cipher, id, again)
    read_to = read_to if more else max(read_to, last)
    return JobNews(job, plan, figures_of(row), report, earlier, new, read_to, more)
