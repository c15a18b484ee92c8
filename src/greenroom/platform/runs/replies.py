"""The replies that triggers owe. Each waits, encrypted, until its job has answered.

A delivery is answered once, so what a person later asks the same job goes nowhere.
"""

import json

import sqlalchemy as sa

from greenroom.agents.spec.templates import UnfitBody
from greenroom.agents.spec.triggers import ReplyDraft
from greenroom.evals.answers import without_reasoning
from greenroom.platform.runs import event_log, outbox
from greenroom.platform.runs.job_records import Report
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.tables import deliveries, replies
from greenroom.runtime.history import clip
from greenroom.runtime.transcript import decode, encode

_MOST_RESULT = 60_000  # characters, which is under GitHub's limit for a comment


def promise(db: sa.Connection, cipher: Cipher, delivery: str, job: str, draft: ReplyDraft) -> None:
    """Records that the message which a job was just given is owed a reply."""
    row = {"delivery": delivery, "job": job, "record": event_log.last_number(db, job)}
    row["sealed"] = cipher.seal(db, replies.c.sealed, row, encode(draft))
    db.execute(replies.insert(), row)


def send(
    db: sa.Connection, cipher: Cipher, job: Row, status: str, report: Report, unread: int = 0
) -> None:
    """Sends what a job owes as a run ends. Deliveries that would get the same reply share one.

    Those from the record `unread` on are left for the next run.
    """
    answered = replies.delete().filter_by(job=job.id)
    answered = answered.where(replies.c.record < unread) if unread else answered
    owed = db.execute(answered.returning(replies)).all()
    result = clip(without_reasoning(report.result), _MOST_RESULT)
    sent: list[tuple[outbox.Request, str]] = []
    for row, text in zip(owed, cipher.open(db, replies.c.sealed, owed), strict=True):
        draft, own = decode(ReplyDraft, json.loads(text)), deliveries.c.id == row.delivery
        try:
            url, headers, body = draft.finished(
                job=job.id, status=status, result=result, branch=report.branch
            )
        except UnfitBody as error:
            _fail(db, own, str(error))
            continue
        request = outbox.Request(url, body, headers=headers)
        if not (message := next((id for earlier, id in sent if earlier == request), None)):
            message = outbox.add(db, cipher, job.agent, outbox.REPLY, request, job=job.id)
            sent.append((request, message))
        db.execute(deliveries.update().where(own).values(message=message))


def withdraw(db: sa.Connection, job: str, why: str) -> None:
    owed = db.scalars(replies.delete().filter_by(job=job).returning(replies.c.delivery)).all()
    _fail(db, deliveries.c.id.in_(owed), why)


def _fail(db: sa.Connection, which: sa.ColumnElement[bool], why: str) -> None:
    db.execute(deliveries.update().where(which).values(reply="failed", reply_error=why))
