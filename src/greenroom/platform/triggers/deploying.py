"""What a deploy, a rollback and a stop do to an agent's triggers."""

from greenroom.agents.spec.kinds import ENVS, Env
from greenroom.agents.spec.schema import Spec
from greenroom.platform.core.operations import Tx
from greenroom.platform.registry.signing import INCOMING, bind_signer
from greenroom.platform.runs import replies
from greenroom.platform.runs.job_table import (
    abandon_job,
    figures_of,
    release_columns,
    side_of,
    start_held,
)
from greenroom.platform.runs.live import load_live
from greenroom.platform.storage.tables import jobs
from greenroom.platform.triggers.schedules import set_schedules

_GONE = "Its trigger was stopped or removed before its turn came."


def bind_webhooks(tx: Tx, slug: str, spec: Spec) -> list[str]:
    """Checks each webhook's secrets, and says which ones this has bound."""
    notes = []
    for webhook in (each.webhook for each in spec.triggers if each.webhook):
        for env in ENVS:
            if name := webhook.signer(env):
                standard = webhook.signature == "standard"
                notes += bind_signer(tx, name, slug, INCOMING[env], standard=standard)
    return notes


def follow_deployment(tx: Tx, slug: str, env: Env, spec: Spec | None) -> None:
    """Updates the triggers to what an environment now runs, which after a stop is None.

    Jobs that wait for a slot move to that bundle, or are cancelled if it lacks the trigger. One
    that is back from an approval is in the middle of a run, which keeps its bundle.
    """
    if env == "prod":
        set_schedules(tx, slug, spec.triggers if spec else ())
    held = jobs.select().filter_by(status="queued", held=True, agent=slug, env=env)
    waiting = tx.db.execute(held.order_by(jobs.c.number).with_for_update())
    rows = [row for row in waiting if not figures_of(row).run_s]
    live = load_live(tx.db, slug, env) if rows and spec else None
    for row in rows:
        if live and (trigger := live.bundle.spec.trigger(row.trigger)):
            running = release_columns(side_of(live, row))
            plan = row.plan | {"slots": trigger.max_concurrent}
            tx.db.execute(jobs.update().filter_by(id=row.id).values(plan=plan, **running))
        else:
            replies.withdraw(tx.db, row.id, _GONE)
            abandon_job(tx.platform, tx.db, row, "cancelled", _GONE)
    for name in {row.trigger for row in rows}:
        start_held(tx.db, slug, env, name)
