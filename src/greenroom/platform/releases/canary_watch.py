"""Looks at the running canaries, and rolls back one that is worse. Every process does."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from greenroom.platform.core.callers import Caller, Roles
from greenroom.platform.core.operations import Actor, Tx, changes
from greenroom.platform.core.platform import Platform
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases.canaries import Canary, end_canary
from greenroom.platform.releases.canary_report import CanaryReport, last_canary, signal_reports
from greenroom.platform.releases.canary_tally import CanaryTally, count_due_runs, standing
from greenroom.platform.runs import outbox
from greenroom.platform.storage.database import OUTAGE, announce
from greenroom.platform.storage.tables import canaries

INTERVAL_S = 1.0
WATCHER = Caller("", "greenroom", Roles.of("release"))
ROLLED_BACK = "canary.rolled_back"  # the type of its `notify` message
_TOLD = {"agent", "version", "bundle", "percent", "against_version", "against_bundle", "reason"}

log = logging.getLogger(__name__)


async def keep_watching_canaries(platform: Platform) -> None:
    """Looks once a second. With no canary, it makes no query while nothing changes."""
    while True:
        await asyncio.sleep(INTERVAL_S)
        running = {}
        with _surviving("The canaries are not watched for now."):
            running = await _running(platform)
        for slug, canary in running.items():
            with _surviving(f"The latest runs of the canary of {slug} are not counted yet."):
                await _look(platform, canary)


@contextmanager
def _surviving(consequence: str) -> Iterator[None]:
    try:
        yield
    except OUTAGE:
        pass  # The cache's poll has said so.
    except Exception:
        log.exception(consequence)


async def read_canary(actor: Actor, slug: str) -> CanaryReport:
    """Compares an agent's latest canary with production, and says how it ended if it has."""
    actor = actor.needing("view")
    actor.caller.require_agents([slug])
    if canary := (await _running(actor.platform)).get(slug):
        await actor.platform.meter.flush()
        await _look(actor.platform, canary)
    return await last_canary(actor, slug)


async def _running(platform: Platform) -> dict[str, str]:
    """Returns the id of each agent's canary."""

    def load(db: sa.Connection) -> dict[str, str]:
        rows = db.execute(sa.select(*canaries.c["agent", "id"]).filter_by(status="running"))
        return {row.agent: row.id for row in rows}

    return await platform.cache.get("canaries", load)


async def _look(platform: Platform, canary: str) -> None:
    """Counts what is new. It first reads the verdict, which a process may have died acting on."""
    verdict, more = await platform.database.read(partial(standing, canary=canary))
    while more and verdict != "worse":
        verdict, more = await platform.database.record(partial(count_due_runs, canary=canary))
    if verdict == "worse":
        await _roll_back(Actor(platform, WATCHER), canary)


@changes("release")
def _roll_back(tx: Tx, id: str) -> None:
    """Ends a canary that is worse. Changes take turns, so only one process finds it running."""
    running = canaries.select().filter_by(id=id, status="running")
    if (row := tx.db.execute(running.with_for_update(key_share=True)).first()) is None:
        return
    canary = Canary.model_validate(row)
    signals = signal_reports(CanaryTally.model_validate(row.tally))
    if not (worse := [each for each in signals if each.verdict == "worse"]):
        return
    reason = " ".join(
        f"{each.title}: {each.canary.label} on the canary, {each.production.label} in production."
        for each in worse
    )
    runs = list(dict.fromkeys(run for each in worse for run in each.failed_runs))
    ended = end_canary(tx, canary, "rolled_back", reason, runs=runs)
    _notify(tx, ended, signals=[each.model_dump(mode="json") for each in worse], runs=runs)
    announce(tx.db)
    log.warning("The canary of %s is worse, and is rolled back. %s", canary.agent, reason)


def _notify(tx: Tx, canary: Canary, **evidence: object) -> None:
    """Tells production's `notify` address or, if it has none, the canary's."""
    for bundle in (canary.against_bundle, canary.bundle):
        notify = load_bundle(tx.db, canary.agent, bundle)[0].spec.notify
        if place := notify and notify.at("prod"):
            data = {"canary": canary.id, "env": "prod", **canary.model_dump(include=_TOLD)}
            request = outbox.notification(*place, ROLLED_BACK, data | evidence)
            cipher = tx.platform.cipher
            outbox.add(tx.db, cipher, canary.agent, ROLLED_BACK, request, canary=canary.id)
            return
