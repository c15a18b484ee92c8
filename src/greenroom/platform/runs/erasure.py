"""Erases all that is stored of one end user, but for the figures of their runs."""

import sqlalchemy as sa
from pydantic import Field, computed_field

from greenroom.agents.problems import Problem
from greenroom.platform.core.operations import Tx, changes
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Invalid
from greenroom.platform.metering.erasures import mark_erased
from greenroom.platform.metering.signals import erase_signals
from greenroom.platform.storage.audit_text import searched
from greenroom.platform.storage.tables import audit, jobs, logs, notes, run_traces, runs
from greenroom.platform.storage.text_search import forget_deleted
from greenroom.policy.end_users import claimed
from greenroom.text import counted

_QUOTING = {"arguments", "arguments_sha256", "reason", "user"}  # in an approval's audit entry


class Erasure(Input):
    user: str
    """The end user's name, exactly as callers give it."""


class Erased(View):
    user: str
    runs: int = Field(description="Each keeps its figures, and loses its user, text and steps.")
    feedback: int
    notes: int
    jobs: int
    conversations: int = Field(description="Stored responses, A2A tasks and hidden turns.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        others = {"note": self.notes, "job": self.jobs, "conversation": self.conversations}
        if not (self.runs or any(others.values())):
            return f"Nothing is stored of {self.user}. The name must match exactly."
        runs = f"the text of {counted(self.runs, 'run')}, the feedback on {self.feedback}"
        return f"Erased {self.user}: {runs}, {', '.join(map(counted, others.values(), others))}."


@changes("admin", after_metering=True)
def erase_user(tx: Tx, asked: Erasure) -> Erased:
    """Erases an end user's text, memory, feedback and jobs, of every agent and environment."""
    if not asked.user:
        raise Invalid.of(Problem("user", "is empty. Give the end user's name."))
    db, user = tx.db, claimed(asked.user).name  # as an odd name that nobody believed was stored
    mark_erased(db, user, tx.now)
    their_runs = sa.select(runs.c.id).filter_by(user=user)
    # First the runs' rows, for which whoever adds a verdict or feedback then waits.
    counts = {"runs": len(db.scalars(their_runs.order_by(runs.c.id).with_for_update()).all())}
    counts["feedback"] = erase_signals(db, their_runs)
    db.execute(run_traces.delete().where(run_traces.c.id.in_(their_runs)))
    db.execute(runs.update().filter_by(user=user).values(user=None, user_believed=False))
    # A job's logs, approvals and messages go with it, and its worker stops.
    counts["jobs"] = db.execute(jobs.delete().filter_by(user=user)).rowcount
    counts["conversations"] = db.execute(logs.delete().filter_by(user=user)).rowcount
    their_notes = (notes.c.user == user) | (notes.c.told_by == user)
    counts["notes"] = db.execute(notes.delete().where(their_notes)).rowcount
    _blank_approvals(db, user)
    forget_deleted(db)
    tx.audit("user.erase", "users", user=user, **counts)
    return Erased(user=user, **counts)


def _blank_approvals(db: sa.Connection, user: str) -> None:
    """Removes what a user's calls said from the audit log. Who decided on which tool stays."""
    decisions = audit.select().where(audit.c.action.startswith("approval."))
    for entry in db.execute(decisions).all():
        if entry.detail.get("user") == user:
            left = {name: value for name, value in entry.detail.items() if name not in _QUOTING}
            text = searched({**entry._mapping, "detail": left})
            db.execute(audit.update().filter_by(id=entry.id).values(detail=left, searched=text))
