"""Triggers as people see them: listing them with their deliveries, and firing one on stage."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.checks import JsonObject
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.triggers import Signature, Trigger
from greenroom.platform.core.operations import Actor, Tx, reads
from greenroom.platform.core.shapes import Input, Page, View
from greenroom.platform.errors import Invalid
from greenroom.platform.registry.versions import current
from greenroom.platform.runs.live import live_agent
from greenroom.platform.storage.tables import bundles, deployments, schedules
from greenroom.platform.triggers.deliveries import MOST_UNTAKEN, Arrival, Delivery, latest
from greenroom.platform.triggers.starting import deliver, trigger_of
from greenroom.platform.triggers.webhooks import hook_path


class DeployedTrigger(View):
    agent: str
    env: Env
    name: str
    signature: Signature | None = Field(description="Null for a `cron` trigger.")
    url: str | None = Field(description="Where it takes deliveries. Null if it takes none there.")
    cron: str | None
    timezone: str | None
    next_at: datetime | None = Field(description="When it fires next. Null on stage.")
    deliveries: list[Delivery] = Field(description="The latest, newest first.")


class TriggerFilter(Page):
    agent: str | None = None
    env: Env | None = None
    deliveries: int = Field(default=10, ge=0, le=MOST_UNTAKEN, description="For each trigger.")


class Firing(Input):
    payload: JsonObject = Field(default_factory=dict)
    """The body of the delivery. A `cron` trigger has none."""


@reads("view")
def list_triggers(tx: Tx, wanted: TriggerFilter) -> list[DeployedTrigger]:
    """Lists the triggers of what is deployed, each with its latest deliveries."""
    if wanted.agent:
        current(tx, wanted.agent)
    found = _deployed(tx, wanted)[wanted.offset :][: wanted.limit]
    slugs = sorted({slug for slug, _, _ in found})
    rows = tx.db.execute(schedules.select().where(schedules.c.agent.in_(slugs)))
    ticks = {(row.agent, "prod", row.trigger): row.due_at for row in rows}
    return [
        DeployedTrigger(
            agent=slug,
            env=env,
            name=trigger.name,
            signature=trigger.webhook.signature if trigger.webhook else None,
            url=_url(tx, slug, env, trigger),
            cron=trigger.cron,
            timezone=trigger.timezone if trigger.cron else None,
            next_at=ticks.get((slug, env, trigger.name)),
            deliveries=latest(tx.db, slug, env, trigger.name, wanted.deliveries),
        )
        for slug, env, trigger in found
    ]


async def fire(actor: Actor, slug: str, name: str, firing: Firing) -> Delivery:
    """Gives a trigger on stage a delivery, which needs no signature. `when` applies."""
    actor = actor.needing("user")
    if trigger_of(await live_agent(actor, slug, "stage"), name).cron and firing.payload:
        raise Invalid(f"'{name}' is a `cron` trigger, which has no body. Leave the payload out.")
    return await deliver(actor, Arrival(slug, "stage", name, "fire"), firing.payload)


def _deployed(tx: Tx, wanted: TriggerFilter) -> list[tuple[str, Env, Trigger]]:
    live = deployments.c
    query = sa.select(live.agent, live.env, bundles.c.document).join(
        bundles, (bundles.c.agent == live.agent) & (bundles.c.hash == live.bundle)
    )
    query = query.where(tx.caller.visible(live.agent), *wanted.matching(deployments))
    # A bundle's own agent is the last in its document. The rest of it need not be checked again.
    return [
        (slug, env, Trigger.model_validate(written))
        for slug, env, document in tx.db.execute(query.order_by(live.agent, live.env))
        for written in document["agents"][-1]["spec"].get("triggers", ())
    ]


def _url(tx: Tx, slug: str, env: Env, trigger: Trigger) -> str | None:
    listens = trigger.webhook and trigger.webhook.signer(env)
    return tx.origin + hook_path(slug, env, trigger.name) if listens else None
