"""What the caller of a call that has become a job may do with it: answer, cancel and follow it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa

from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.errors import NotFound
from greenroom.platform.runs import event_log
from greenroom.platform.runs.approvals import Approval, Decision, answer_approvals, approvals_of
from greenroom.platform.runs.job_records import Opening, Report
from greenroom.platform.runs.job_table import abandon_job, has_ended, lock_job
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.owners import jobs_open_to
from greenroom.platform.runs.work_table import UNFINISHED, poll_again
from greenroom.platform.storage.tables import approvals, jobs, logs

_SHOWN = event_log.EVENTS - {"logged", "history_replaced"}
_UNKNOWN = "No call that this key made to this agent has asked for that approval."


class Waited(NamedTuple):
    job: str
    run: str  # the call that became the job
    first_wait: int  # the last record that the call itself wrote


class Progress(NamedTuple):
    records: list[event_log.Stored]
    waits_for: Sequence[Approval] = ()  # if the job waits, and there are no more records
    waits_at: int = 0  # the number of its last record then


def _own_jobs(tx: Tx, live: Live) -> sa.Select[str]:
    query = sa.select(jobs.c.id).filter_by(agent=live.bundle.slug, env=live.env)
    query = query.join(logs, logs.c.id == jobs.c.id)
    return query.where(logs.c.owner == tx.caller.key_id, jobs_open_to(tx.caller))


@reads("invoke")
def find_call(tx: Tx, live: Live, approval: str) -> Waited:
    """Finds the caller's own call that has asked for an approval."""
    asking = sa.select(approvals.c.job).filter_by(id=approval).scalar_subquery()
    job = tx.db.scalar(_own_jobs(tx, live).where(jobs.c.id == asking)) or ""
    found = event_log.read(tx.db, tx.platform.cipher, job, [Opening.type, Report.type])
    first = list(islice(found, 2))
    if len(first) < 2 or not (run := first[0].document.get("run")):
        raise NotFound(_UNKNOWN)
    return Waited(job, run, first[1].number)


@changes("invoke")
def answer_call(tx: Tx, job: str, answers: Mapping[str, Decision | None]) -> None:
    """Answers those of a job's approvals that nobody else has. The job must be the caller's.

    None gives a call up. That denies it or, for a key that may not, cancels the job.
    """
    if answers.keys() - set(tx.db.scalars(sa.select(approvals.c.id).filter_by(job=job))):
        raise NotFound(_UNKNOWN)
    lock_job(tx.db, job)
    pending = [each for each in approvals_of(tx, job) if each.id in answers]
    if pending and not any(each.may_answer or answers[each.id] for each in pending):
        cancel_call.within(tx, job)
    else:
        denial = Decision(decision="deny")
        answer_approvals.within(tx, {each.id: answers[each.id] or denial for each in pending})


@changes("invoke")
def cancel_call(tx: Tx, job: str) -> None:
    """Cancels a job, which must be the caller's, unless it has ended."""
    if not has_ended((row := lock_job(tx.db, job)).status):
        abandon_job(tx.platform, tx.db, row, "cancelled")
        tx.audit("job.cancel", row.agent, job=job)


async def follow_call(actor: Actor, live: Live, job: str, after: int) -> AsyncIterator[Progress]:
    """Yields what is new in the log of the caller's job at each look, until the reader stops."""
    found = await _progress(actor, live, job, after)
    while True:
        yield found
        after = found.records[-1].number if found.records else after
        look = partial(_progress, actor, live, job, after)
        found = await (look() if found.records else poll_again(actor.platform, look))


@reads("invoke")
def _progress(tx: Tx, live: Live, job: str, after: int) -> Progress:
    own = _own_jobs(tx, live).where(jobs.c.id == job)
    if (status := tx.db.scalar(own.with_only_columns(jobs.c.status))) is None:
        raise NotFound("The job that this call became has been deleted.")
    found = event_log.read(tx.db, tx.platform.cipher, job, _SHOWN, after)
    records = list(islice(found, event_log.PAGE))
    if records or status in UNFINISHED:
        return Progress(records)
    if has_ended(status):
        raise NotFound("The job that this call became has ended, and has nothing more to show.")
    return Progress([], approvals_of(tx, job), event_log.last_number(tx.db, job))
