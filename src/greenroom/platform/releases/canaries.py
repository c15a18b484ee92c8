"""A canary's changes of state: it starts, gets another share of production, and ends."""

import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import AfterValidator, Field

from greenroom.agents.spec.behaviour import behaviours
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import NUMERIC
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.shapes import View
from greenroom.platform.errors import Conflict
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases.canary_tally import CanaryTally
from greenroom.platform.runs.live import deployment_changed
from greenroom.platform.storage.tables import canaries, deployments, releases
from greenroom.platform.triggers.deploying import follow_deployment

Ending = Literal["promoted", "rolled_back", "replaced", "stopped"]

# What production's bundle decides for both sides.
_SHARED_FIELDS = ("monitors", "triggers", "cors")


def _leaves_two_sides(percent: int) -> int:
    if not 0 < percent < 100:
        raise ValueError(
            "must be a percentage from 1 to 99. `deploy --prod` gives a canary to everyone, "
            "and `rollback --prod` ends it."
        )
    return percent


Percent = Annotated[int, NUMERIC, AfterValidator(_leaves_two_sides)]


class Canary(View):
    id: str
    agent: str
    version: int
    bundle: str
    mock: bool
    percent: int = Field(description="Of production's users.")
    against_version: int = Field(description="What the others get.")
    against_bundle: str
    status: Literal["running", Ending]
    reason: str = Field(description="Why it ended.")
    deployed_by: str
    deployed_at: datetime
    ended_by: str | None
    ended_at: datetime | None


_VIEWS = sa.select(*(canaries.c[name] for name in Canary.model_fields))


def canaries_of(db: sa.Connection, slugs: list[str]) -> dict[str, Canary]:
    """Returns the canaries that are running, by their agents."""
    rows = db.execute(_VIEWS.filter_by(status="running").where(canaries.c.agent.in_(slugs)))
    return {row.agent: Canary.model_validate(row) for row in rows}


def running_canary(db: sa.Connection, slug: str) -> Canary | None:
    return canaries_of(db, [slug]).get(slug)


def canary_like(db: sa.Connection, bundle: Bundle) -> Canary | None:
    """Finds a canary that behaves as a bundle does, and that runs or was rolled back.

    Once production has taken another bundle, a person has decided, and it no longer counts.
    """
    slug = bundle.slug
    live = sa.select(deployments.c.bundle).filter_by(agent=slug, env="prod").scalar_subquery()
    undecided = _VIEWS.filter_by(agent=slug, against_bundle=live).where(
        canaries.c.status.in_(("running", "rolled_back"))
    )
    for row in db.execute(undecided.order_by(canaries.c.number.desc())).all():
        if behaviours(load_bundle(db, slug, row.bundle)[0])[slug] == behaviours(bundle)[slug]:
            return Canary.model_validate(row)
    return None


def compared_with(db: sa.Connection, bundle: Bundle) -> tuple[Bundle, int]:
    """Returns production's bundle and version. Refuses where a canary could show nothing."""
    slug = bundle.slug
    live = db.execute(deployments.select().filter_by(agent=slug, env="prod")).first()
    if live is None:
        raise Conflict(
            f"A canary is compared with production, and '{slug}' is not there. "
            "Release it to everyone first."
        )
    if live.bundle == bundle.hash:
        raise Conflict(
            f"Production runs this very bundle of '{slug}' ({bundle.hash[:12]}), so a canary "
            "would have nothing to compare. Apply your change first."
        )
    return load_bundle(db, slug, live.bundle)[0], live.version


def start_canary(tx: Tx, bundle: Bundle, percent: int, **columns: Any) -> Canary:
    """Gives a bundle a share of production, with a new lot for every user."""
    production, version = compared_with(tx.db, bundle)
    row = {
        "id": f"canary_{secrets.token_hex(12)}",
        "agent": bundle.slug,
        "bundle": bundle.hash,
        "mock": bundle.is_mock("prod"),
        "percent": percent,
        "against_bundle": production.hash,
        "against_version": version,
        "tally": CanaryTally.of(production).model_dump(mode="json"),
        "status": "running",
        "reason": "",
        "deployed_by": tx.caller.name,
        "deployed_at": tx.now,
        **columns,
    }
    made = tx.db.execute(canaries.insert().values(row).returning(canaries)).one()
    deployment_changed(tx.db, bundle.slug, "prod")
    follow_deployment(tx, bundle.slug, "prod", production.spec)
    return Canary.model_validate(made)


def resize_canary(tx: Tx, canary: Canary, percent: int) -> Canary:
    """Changes a canary's share. Its lots and its evidence stay."""
    return _change(tx, canary, percent=percent)


def end_canary(tx: Tx, canary: Canary, status: Ending, reason: str, **detail: Any) -> Canary:
    """Sends a canary's users back to production, and keeps its tally as it stands."""
    what = {"version": canary.version, "bundle": canary.bundle, "percent": canary.percent}
    tx.audit(f"canary.{status}", canary.agent, canary=canary.id, **what, reason=reason, **detail)
    ending = {"ended_by": tx.caller.name, "ended_at": tx.now}
    return _change(tx, canary, status=status, reason=reason, **ending)


def _change(tx: Tx, canary: Canary, **columns: Any) -> Canary:
    tx.db.execute(canaries.update().filter_by(id=canary.id).values(columns))
    deployment_changed(tx.db, canary.agent, "prod")
    production, _ = load_bundle(tx.db, canary.agent, canary.against_bundle)
    follow_deployment(tx, canary.agent, "prod", production.spec)
    return canary.model_copy(update=columns)


def canary_warnings(bundle: Bundle, production: Bundle) -> Iterator[str]:
    """Says what a canary of this bundle will not show."""
    for name in _SHARED_FIELDS:
        if getattr(bundle.spec, name) != getattr(production.spec, name):
            yield f"Production's `{name}` hold for both sides. The canary's wait for its promotion."
    if not production.spec.monitors:
        yield "Production has no `monitors`, so only errors and feedback can roll the canary back."


def members_in(db: sa.Connection, table: sa.Table, bundle: Bundle) -> list[Bundle]:
    """Lists those of a bundle's agents that have a row in the table with their present hash."""
    members = {member.hash: member for member in bundle.walk()}
    slugs = [member.slug for member in members.values()]
    rows = sa.select(table.c.bundle).where(table.c.agent.in_(slugs), table.c.bundle.in_(members))
    found = set(db.scalars(rows))
    return [member for member in members.values() if member.hash in found]


def failed_canaries(db: sa.Connection, bundle: Bundle) -> Iterator[str]:
    """Warns, before a release, of each bundle in it whose last canary was rolled back."""
    for member in members_in(db, canaries, bundle):
        own = {"agent": member.slug, "bundle": member.hash}
        last = db.execute(_VIEWS.filter_by(**own).order_by(canaries.c.number.desc())).first()
        if last and last.status == "rolled_back":
            since = releases.select().filter_by(**own).where(releases.c.deployed_at > last.ended_at)
            if not db.scalar(since.limit(1)):
                yield (
                    f"This brings back the '{member.slug}' whose canary {last.ended_by} rolled "
                    f"back, at {last.ended_at:%Y-%m-%d %H:%M} UTC. {last.reason}"
                )
