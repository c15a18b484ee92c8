"""Makes a job of a delivery, once. A webhook, a schedule and `fire` all come through here."""

import secrets
from typing import Any

import sqlalchemy as sa

from greenroom.agents.spec.templates import UnfitBody
from greenroom.agents.spec.triggers import Order, Trigger
from greenroom.models.messages import UserMessage
from greenroom.platform.core.callers import Caller, Roles
from greenroom.platform.core.operations import Actor, Tx, changes
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Busy, Invalid, NotFound, Refusal
from greenroom.platform.runs import event_log, replies
from greenroom.platform.runs.calls import admit
from greenroom.platform.runs.job_records import JobPlan, Opening
from greenroom.platform.runs.job_table import count_held, create_job, lock_job, send_message
from greenroom.platform.runs.live import Live, deployed, load_live
from greenroom.platform.triggers.deliveries import (
    Arrival,
    Delivery,
    first_job,
    job_of_conversation,
    note,
)
from greenroom.runtime.events import MessageQueued
from greenroom.runtime.served.jobs import MAX_TASK_CHARACTERS

MAX_HELD = 100  # jobs of one trigger that wait for a slot


def trigger_actor(platform: Platform, came: Arrival) -> Actor:
    """Returns who a trigger's jobs are from. It has no key, so the agent's own limits bind it."""
    id, name = f"trigger:{came.agent}/{came.trigger}", f"trigger {came.trigger}"
    return Actor(platform, Caller(id, name, Roles.of("user"), frozenset({came.agent})))


def trigger_of(live: Live, name: str) -> Trigger:
    if trigger := live.bundle.spec.trigger(name):
        return trigger
    place = "production" if live.env == "prod" else "stage"
    names = ", ".join(each.name for each in live.bundle.spec.triggers) or "none"
    raise NotFound(
        f"'{live.bundle.slug}' has no trigger '{name[:100]}' on {place}. It has {names}."
    )


async def deliver(actor: Actor, came: Arrival, body: Any, identity: str = "") -> Delivery:
    """Takes a delivery or not, and records which. One that it cannot take raises a `Refusal`.

    A later delivery with the same `identity` is a repeat, and gets this one's job.
    """
    database, id = actor.platform.database, came.digest(identity or secrets.token_hex(16))
    # What starts nothing uses up no rate limit, and is no change that would empty the caches.
    if job := await database.read(lambda db: first_job(db, id)):
        return await database.record(lambda db: _repeat(db, came, job))
    live = await deployed(actor.platform, came.agent, came.env)
    if why := trigger_of(live, came.trigger).mismatch(body):
        return await database.record(lambda db: note(db, came, "ignored", why))
    try:
        _order(live, came, body)
        await admit(actor, came.agent)
        return await _take(actor, came, body, id)
    except (Invalid, Busy) as refusal:
        await note_refusal(actor.platform, came, refusal)
        raise


async def note_refusal(platform: Platform, came: Arrival, refusal: Refusal) -> None:
    await platform.database.record(lambda db: note(db, came, "refused", str(refusal)))


@changes("user")
def _take(tx: Tx, came: Arrival, body: Any, id: str) -> Delivery:
    if job := first_job(tx.db, id):
        return _repeat(tx.db, came, job)
    return start(tx, came, body, id)


def start(tx: Tx, came: Arrival, body: Any, id: str) -> Delivery:
    """Starts a job, or goes on with the conversation's, on what is deployed at this moment."""
    live = load_live(tx.db, came.agent, came.env)
    trigger = trigger_of(live, came.trigger)
    if why := trigger.mismatch(body):
        return note(tx.db, came, "ignored", why)
    order = _order(live, came, body)
    if count_held(tx.db, **came.place) >= MAX_HELD:
        raise Busy(f"{MAX_HELD} jobs of this trigger wait for their turn. Try again later.", 30)
    conversation = came.digest("conversation", order.conversation) if order.conversation else None
    if job := conversation and job_of_conversation(tx.db, conversation):
        send_message(tx, lock_job(tx.db, job), order.task)
        why = "It goes on with its conversation."
    else:
        job = _new_job(tx, live, trigger, order)
        why = _why_taken(came, trigger)
    if order.reply:
        replies.promise(tx.db, tx.platform.cipher, id, job, order.reply)
    reply = "pending" if order.reply else None
    return note(tx.db, came, "taken", why, id, job=job, conversation=conversation, reply=reply)


def _order(live: Live, came: Arrival, body: Any) -> Order:
    spec = live.bundle.spec
    try:
        order = trigger_of(live, came.trigger).order(body, live.env, spec.repos)
    except UnfitBody as error:
        raise Invalid(str(error)) from None
    if len(order.task) > MAX_TASK_CHARACTERS:
        raise Invalid(f"The body makes `task` longer than {MAX_TASK_CHARACTERS:,} characters.")
    return order


def _new_job(tx: Tx, live: Live, trigger: Trigger, order: Order) -> str:
    # A webhook's text is a caller's, and is kept as a call's is. A schedule's is the spec's own.
    temporary = bool(trigger.webhook) and not live.keeps_text
    plan = JobPlan(key_id=tx.caller.key_id, temporary=temporary, slots=trigger.max_concurrent)
    plan.repo, plan.ref, plan.base = order.repo, order.ref, order.base
    id = create_job(tx, live.routed(None), plan, order.task, trigger=trigger.name)
    opening = [Opening(), MessageQueued(UserMessage.of(order.task))]
    event_log.append(tx.db, tx.platform.cipher, id, opening)
    return id


def _why_taken(came: Arrival, trigger: Trigger) -> str:
    if came.source == "webhook":
        return "It is signed, and matches `when`." if trigger.when else "It is signed."
    return "Its time has come." if came.source == "cron" else "It was fired by hand."


def _repeat(db: sa.Connection, came: Arrival, job: str) -> Delivery:
    return note(db, came, "repeat", "It repeats an earlier delivery.", job=job)
