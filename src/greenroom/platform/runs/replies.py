"""The replies that triggers owe. Each waits, encrypted, until its job ends.

A delivery is answered once, so what a person later asks the same job goes nowhere.
"""

import json

import sqlalchemy as sa

from greenroom.agents.spec.templates import UnfitBody
from greenroom.agents.spec.triggers import ReplyDraft
from greenroom.platform.runs import outbox
from greenroom.platform.runs.job_records import Report
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.tables import deliveries, replies
from greenroom.runtime.history import clip
from greenroom.runtime.transcript import decode, encode

_MOST_RESULT = 60_000  # characters, which is under GitHub's limit for a comment


def promise(db: sa.Connection, cipher: Cipher, delivery: str, job: str, draft: ReplyDraft) -> None:
    row = {"delivery": delivery, "job": job}
    row["sealed"] = cipher.seal(db, replies.c.sealed, row, encode(draft))
    db.execute(replies.insert(), row)


def send(db: sa.Connection, cipher: Cipher, job: Row, status: str, report: Report) -> None:
    """Sends what a job owes as it ends. Deliveries that would get the same reply share one."""
    owed = db.execute(replies.delete().filter_by(job=job.id).returning(replies)).all()
    result, sent = clip(report.result, _MOST_RESULT), list[tuple[outbox.Request, str]]()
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
            sent.append((request, message := outbox.add(db, cipher, job, outbox.REPLY, request)))
        db.execute(deliveries.update().where(own).values(message=message))


def withdraw(db: sa.Connection, job: str, why: str) -> None:
    owed = db.scalars(replies.delete().filter_by(job=job).returning(replies.c.delivery)).all()
    _fail(db, deliveries.c.id.in_(owed), why)


def _fail(db: sa.Connection, which: sa.ColumnElement[bool], why: str) -> None:
    db.execute(deliveries.update().where(which).values(reply="failed", reply_error=why))
