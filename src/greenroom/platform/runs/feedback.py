"""What a caller says of an answer that it was given."""

import hashlib
import re
import time
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BeforeValidator, Field
from pydantic_core import PydanticCustomError

from greenroom.agents.problems import Cause
from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Busy, NotFound
from greenroom.platform.metering import meter
from greenroom.platform.metering.signals import store_feedback
from greenroom.platform.metering.throttle import Pace
from greenroom.platform.runs.live import require_callable
from greenroom.platform.runs.owners import open_to
from greenroom.platform.runs.work_table import UNFINISHED, poll_again
from greenroom.platform.storage.tables import agents, jobs, logs, runs
from greenroom.platform.storage.types import now

MAX_COMMENT = 4000
PACE = Pace(burst=600, every_s=0.05)  # of one key, in each process
PATIENCE_S = 3 * meter.INTERVAL_S  # for a run that another replica has not yet written

# A Responses item and an AG-UI message have more after the id.
_ID = re.compile(r"(run|msg|resp|job)_([0-9a-f]{1,32})(?:([_-])[0-9a-f-]+)?")
_UNKNOWN = (
    "This caller has no run '{}' of this agent here, or that run has not ended. "
    "Send the `x-request-id` of the answer, with the key that made the call."
)


class NoRun(NotFound):
    """Refuses an id that names none of the caller's runs."""


def _score(given: Any) -> int:
    """Reads a score, which a form sends as text and a script may send as true or false."""
    if given not in (0, 1, "0", "1"):
        raise PydanticCustomError("score", "must be 1 for good or 0 for bad")
    return int(given)


class NewFeedback(Input):
    run: Annotated[str, Field(max_length=100)]
    """The answer's `x-request-id`, or the id of its completion, message, response, task or job."""
    score: Annotated[Literal[0, 1], BeforeValidator(_score)]
    """1 is good and 0 is bad."""
    comment: Annotated[str, Field(max_length=MAX_COMMENT)] = ""


class Feedback(View):
    run: str
    score: int
    comment: str | None = Field(description="Null if the run's steps have expired or were erased.")
    at: datetime


def run_of_response(id: str) -> str:
    """Derives a run's id from its response's. Whoever sees the run's cannot go back."""
    return f"run_{hashlib.sha256(id.encode()).hexdigest()[:24]}"


async def give_feedback(actor: Actor, slug: str, env: Env, new: NewFeedback) -> Feedback:
    """Scores one of the caller's own runs, in place of any earlier score and comment."""
    actor = actor.needing("invoke", "give feedback")
    require_callable(actor.caller, slug, env)
    if wait_s := actor.platform.throttle.take(("feedback", actor.caller.key_id), PACE):
        raise Busy("This key has sent too much feedback. Try again in a moment.", wait_s)
    run = await _once_written(actor, slug, env, new.run)
    row = {"id": run, "score": new.score, "comment": new.comment.strip() or None, "at": now()}
    stored = await actor.platform.database.record(lambda db: store_feedback(db, row))
    return Feedback.model_validate({"run": run, **stored})


async def _once_written(actor: Actor, slug: str, env: Env, id: str) -> str:
    """Finds the run that an id leads to. A client holds it before the run's row is written."""
    platform, deadline = actor.platform, time.monotonic() + PATIENCE_S
    if ids := _read(id):
        if platform.meter.holds(ids[1]):  # A job's runs are written before it ends.
            await platform.meter.flush()
        look = partial(platform.database.read, lambda db: _find(db, actor.caller, slug, env, *ids))
        run = await look()
        while not run and time.monotonic() < deadline:
            run = await poll_again(platform, look)
        if run:
            return run
    raise NoRun(_UNKNOWN.format(id), cause=Cause("no_run_to_rate"))


def _read(id: str) -> tuple[str, str] | None:
    """Returns the id of the event log that it may have, and that of its run."""
    if not (parts := _ID.fullmatch(id.strip())):
        return None
    kind, digits, before_number = parts.groups()
    if kind == "resp" or (kind == "msg" and before_number == "_"):
        return f"resp_{digits}", run_of_response(f"resp_{digits}")
    return f"{kind}_{digits}", f"run_{digits}"


def _find(db: sa.Connection, caller: Caller, slug: str, env: Env, log: str, run: str) -> str | None:
    """Returns the id of the run that feedback is about.

    A job, and a response or a task that has become one, leads to the job's latest run.
    """
    as_job = sa.select(jobs.c.id, jobs.c.status).join(logs, logs.c.job == jobs.c.id)
    if job := db.execute(as_job.where(logs.c.id == log)).first():
        if job.status in UNFINISHED:
            return None
        latest = sa.select(runs.c.id).filter_by(part_of=job.id).order_by(runs.c.started_at.desc())
        run = db.scalar(latest.limit(1)) or run
    own = sa.select(runs.c.id).filter_by(id=run, env=env, key_id=caller.key_id)
    own = own.join(agents, agents.c.id == runs.c.agent).where(agents.c.slug == slug)
    found: str | None = db.scalar(own.where(open_to(caller, runs.c.user)))
    return found
