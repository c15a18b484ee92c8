"""Warnings for one who changes production: what that brings back, leaves behind or lacks."""

from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.triggers import secrets_needed
from greenroom.platform.core.operations import Tx
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases.canaries import failed_canaries, members_in
from greenroom.platform.storage.tables import (
    canaries,
    connection_keys,
    deployments,
    links,
    releases,
    secrets,
)


def undone_rollbacks(db: sa.Connection, bundle: Bundle) -> Iterator[str]:
    """Warns, before a promotion, of each bundle in it that production was rolled back from."""
    yield from failed_canaries(db, bundle)
    for member in members_in(db, releases, bundle):
        own = releases.select().filter_by(agent=member.slug)
        last = own.filter_by(bundle=member.hash).with_only_columns(sa.func.max(releases.c.id))
        after = own.where(releases.c.id > last.scalar_subquery()).order_by(releases.c.id)
        if (then := db.execute(after.limit(1)).first()) and db.scalar(
            own.filter_by(bundle=then.bundle).where(releases.c.id < then.id).limit(1)
        ):
            yield (
                f"This brings back the '{member.slug}' that {then.deployed_by} rolled production "
                f"back from, at {then.deployed_at:%Y-%m-%d %H:%M} UTC."
            )


def copies_left(tx: Tx, hashes: Mapping[str, str | None]) -> Iterator[str]:
    """Warns of the agents in production that still delegate to an old bundle of a changed agent.

    `hashes` has the bundle that each changed agent now runs, or None if it was stopped.
    """
    listing = sa.select(links.c.agent).filter_by(kind="agent")
    above = listing.where(links.c.name.in_(hashes)).cte("above", recursive=True)
    leads = sa.select(above.union(listing.where(links.c.name == above.c.agent)))
    live = sa.union_all(
        *(
            sa.select(table.c.agent, table.c.bundle)
            .filter_by(**running)
            .where(table.c.agent.in_(leads))
            for table, running in (
                (deployments, {"env": "prod"}),
                (canaries, {"status": "running"}),
            )
        )
    )
    for row in tx.db.execute(live.order_by("agent")).all():
        if hashes.get(row.agent) == row.bundle:
            continue  # It was shipped together with its subagents.
        lead = f"'{row.agent}'" if tx.caller.reaches(row.agent) else "Another agent"
        for copy in load_bundle(tx.db, row.agent, row.bundle)[0].walk()[:-1]:
            if hashes.get(copy.slug, copy.hash) != copy.hash:
                yield (
                    f"{lead} in production keeps its own copy of '{copy.slug}' "
                    f"(bundle {copy.hash[:12]}) until it is shipped, rolled back or stopped too."
                )


def credentials_gone(db: sa.Connection, bundle: Bundle) -> Iterator[str]:
    """Warns of what was deleted since production last ran a bundle that is being restored."""
    members = bundle.walk()
    named = {name for member in members for name, _ in member.secrets("prod")}
    named.update(bundle.spec.signers("prod"), secrets_needed(bundle.spec.triggers, "prod"))
    for name in sorted(named - set(db.scalars(sa.select(secrets.c.name)))):
        yield f"It needs the secret '{name}', which was deleted. An admin must set it again."
    used = {(on.name, on.base_url) for member in members for on, _ in member.models("prod")}
    kept = db.execute(sa.select(connection_keys.c.name, connection_keys.c.base_url))
    for name, _ in sorted(used - {(row.name, row.base_url) for row in kept}):
        yield f"It needs the connection '{name}', which was deleted. An admin must add it again."
