"""Finds what an environment runs, and on which side of a canary. A warm look-up makes no query."""

import hashlib
import secrets
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from greenroom.agents.problems import Cause
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.settings import Settings, load_settings
from greenroom.platform.errors import Forbidden, NotFound, Unavailable
from greenroom.platform.metering.canary_runs import Placement
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.storage.cache import invalidate
from greenroom.platform.storage.tables import agents, canaries, deployments
from greenroom.policy.end_users import EndUser


@dataclass(frozen=True, slots=True)
class LiveCanary:
    id: str
    bundle: Bundle
    version: int
    percent: int


_Stored = tuple[Bundle, int, datetime, LiveCanary | None]  # with its version and its deploy's time


@dataclass(frozen=True, slots=True)
class Live:
    """Holds a deployed bundle. A run keeps it to its end, whatever is deployed meanwhile."""

    bundle: Bundle
    env: Env
    version: int
    deployed_at: datetime
    keeps_text: bool  # whether its runs are recorded with what was said
    monitored_by: Bundle | None = None  # production's, whose monitors score its canary's runs too
    canary: LiveCanary | None = None  # until a call has been routed
    placement: Placement | None = None  # once it has

    def routed(self, user: EndUser | None, *conversation: str) -> "Live":
        """Returns what runs for a user or, with none, for a conversation, by default a new one."""
        if not self.canary:
            return self
        who = [user.name] if user else ["", *(conversation or [secrets.token_hex(16)])]
        salted = "\0".join([self.canary.id, *who]).encode(errors="surrogatepass")
        return self.placed(hashlib.sha256(salted).hexdigest()[:32])

    def placed(self, subject: str) -> "Live":
        """Returns a subject's side. Its lot is fixed, so a higher percentage moves nobody back."""
        if not (canary := self.canary):
            return self
        on_canary = int(subject, 16) % 100 < canary.percent
        side: Live | LiveCanary = canary if on_canary else self
        placement = Placement(canary.id, subject, canary.percent, on_canary)
        return replace(
            self, bundle=side.bundle, version=side.version, canary=None, placement=placement
        )


async def live_agent(actor: Actor, slug: str, env: Env) -> Live:
    """Returns what an environment runs. Whoever starts a run must have it `routed` first."""
    require_callable(actor.caller, slug, env)
    return await deployed(actor.platform, slug, env)


def require_callable(caller: Caller, slug: str, env: Env) -> None:
    caller.require_agents([slug])
    if (only := caller.token_env) and only != env:
        raise Forbidden(f"This user token was minted for {only}, and cannot call {env}.")


async def live_agents(actor: Actor, env: Env) -> dict[str, datetime]:
    """Lists the agents that the caller may call, each with the time of its deploy."""
    times = await _deploy_times(actor.platform, env)
    return {slug: time for slug, time in times.items() if actor.caller.reaches(slug)}


async def _deploy_times(platform: Platform, env: Env) -> dict[str, datetime]:
    def load(db: sa.Connection) -> dict[str, datetime]:
        query = sa.select(deployments.c.agent, deployments.c.deployed_at).filter_by(env=env)
        return dict(db.execute(query.order_by(deployments.c.agent)).all())

    return await platform.cache.get(("deployed", env), load)


async def deployed_for_stranger(platform: Platform, slug: str, env: Env) -> Live:
    """Finds what is deployed before any key is checked. A made-up slug costs no query."""
    if slug not in await _deploy_times(platform, env):
        raise NotFound("No agent is deployed here.")
    return await deployed(platform, slug, env)


async def deployed(platform: Platform, slug: str, env: Env) -> Live:
    """Returns what an environment runs, without checking anyone's rights."""
    cache = platform.cache
    stored = await cache.keep(_name(slug, env), partial(_load, slug, env))
    return _live(stored, env, await cache.get("settings", load_settings))


def load_live(db: sa.Connection, slug: str, env: Env) -> Live:
    """Loads what an environment runs, as a step of a transaction."""
    return _live(_load(slug, env, db), env, load_settings(db))


def _live(stored: _Stored, env: Env, settings: Settings) -> Live:
    bundle, version, deployed_at, canary = stored
    keeps_text = settings.keeps_text(bundle.slug, env)
    monitored_by = bundle if env == "prod" else None
    return Live(bundle, env, version, deployed_at, keeps_text, monitored_by, canary)


def _load(slug: str, env: Env, db: sa.Connection) -> _Stored:
    row = db.execute(deployments.select().filter_by(agent=slug, env=env)).first()
    if row is None and db.scalar(sa.select(agents.c.slug).filter_by(slug=slug)) is None:
        raise NotFound(f"There is no agent '{slug[:100]}'.")
    if row is None:
        place, fix = ("in production", "ship") if env == "prod" else ("on stage", "deploy")
        cause = Cause("not_in_production", slug) if env == "prod" else Cause("not_on_stage", slug)
        raise Unavailable(f"'{slug}' is not {place}. Run `greenroom {fix} {slug}`.", cause=cause)
    bundle, _ = load_bundle(db, slug, row.bundle)
    return bundle, row.version, row.deployed_at, _load_canary(db, slug) if env == "prod" else None


def _load_canary(db: sa.Connection, slug: str) -> LiveCanary | None:
    row = db.execute(canaries.select().filter_by(agent=slug, status="running")).first()
    if row is None:
        return None
    return LiveCanary(row.id, load_bundle(db, slug, row.bundle)[0], row.version, row.percent)


def deployment_changed(db: sa.Connection, slug: str, env: Env) -> None:
    """Makes every process load a deployment again. Each change to it or its canary must call it."""
    invalidate(db, _name(slug, env))


def _name(slug: str, env: Env) -> str:
    return f"deployment {env} {slug}"
