"""Which bundle each environment runs."""

from datetime import datetime
from typing import Annotated, Any, Self

import sqlalchemy as sa
from pydantic import Field, model_validator

from greenroom.agents.problems import Cause
from greenroom.agents.spec.advice import bundle_warnings
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import ENVS, Env
from greenroom.agents.spec.triggers import secrets_needed, secrets_sent
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.shapes import Input, Page, VersionNumber, View
from greenroom.platform.errors import Conflict, Stale
from greenroom.platform.registry.bundles import (
    freeze_current,
    load_bundle,
    require_credentials,
    require_rights_over,
    store_bundle,
)
from greenroom.platform.registry.signing import bind_signer
from greenroom.platform.registry.team_limits import shut_out
from greenroom.platform.registry.vault import bind_secrets
from greenroom.platform.registry.versions import current
from greenroom.platform.releases.canaries import (
    Canary,
    Ending,
    Percent,
    canary_warnings,
    compared_with,
    end_canary,
    resize_canary,
    running_canary,
    start_canary,
)
from greenroom.platform.releases.cautions import copies_left, credentials_gone, undone_rollbacks
from greenroom.platform.releases.gate import Review, failures_since, review
from greenroom.platform.releases.second_person import require_approval, withdraw_outdated
from greenroom.platform.releases.since_production import released_as
from greenroom.platform.runs.live import deployment_changed
from greenroom.platform.runs.memory import memory_warnings
from greenroom.platform.storage.database import OUTAGE, upsert
from greenroom.platform.storage.tables import deployments, releases
from greenroom.platform.triggers.deploying import bind_webhooks, follow_deployment
from greenroom.platform.triggers.operations import DeployedTrigger, TriggerFilter, list_triggers


class Place(Input):
    env: Env = "stage"


class Noted(Input):
    note: Annotated[str, Field(max_length=2000)] = ""
    """Why, for the audit log and for a second person who must approve."""


class Rollout(Noted):
    canary: Percent | None = None
    """Gives it only this percentage of production's users, from 1 to 99."""
    version: VersionNumber | None = None
    """Refuses unless this is still the current version."""
    reviewed: Annotated[str, Field(max_length=64)] = ""
    """The hash that the gate's review gave. The current version is refused if it has another."""


class Target(Place, Rollout):
    bundle: Annotated[str, Field(max_length=64)] = ""
    """A hash, its start, or `previous` for production's last. Without it, the current version."""

    @model_validator(mode="before")
    @classmethod
    def _canary_means_production(cls, raw: Any) -> Any:
        is_canary = isinstance(raw, dict) and raw.get("canary") is not None
        return raw | {"env": raw.get("env") or "prod"} if is_canary else raw

    @model_validator(mode="after")
    def _names_one_bundle(self) -> Self:
        if self.bundle and self.version:
            raise ValueError("`version` is for the current version. Leave it out, or `bundle`.")
        return self

    @model_validator(mode="after")
    def _no_canary_on_stage(self) -> Self:
        if self.canary and self.env != "prod":
            raise ValueError("A canary is a share of production. Leave out `env`, or say prod.")
        return self


_PLAINLY = Rollout()


class Release(View):
    agent: str
    version: int
    bundle: str
    deployed_by: str
    deployed_at: datetime


class Deployment(Release):
    env: Env
    url: str
    mock: bool = Field(description="It has no model there, and echoes its input.")


class Changed(Deployment):
    warnings: list[str]
    ended_canary: Canary | None = Field(default=None, description="The one that this has ended.")


class Deployed(Changed):
    canary: Canary | None = Field(default=None, description="Set if only some users get it.")
    gate: Review | None = Field(description="For a promotion. Null on stage, and for a restore.")
    triggers: list[DeployedTrigger] = Field(description="Without their deliveries.")


class DeploymentFilter(Page):
    agent: str | None = None
    env: Env | None = None


@changes("user")
def deploy(tx: Tx, slug: str, target: Target) -> Deployed:
    """Deploys a bundle. Production takes one that passed its tests or, by name, one it ran."""
    _require_env(tx, slug, target.env)
    canary = running_canary(tx.db, slug) if target.env == "prod" else None
    deployed = _deploy(tx, slug, target, canary)
    if deployed.gate and not _shrinks(canary, deployed.bundle, target):
        deployed.warnings += tx.warn(*deployed.gate.cautions(tx.caller))
    if target.env == "prod" and not target.canary:
        deployed.warnings += copies_left(tx, {slug: deployed.bundle})
    return deployed


def _deploy(tx: Tx, slug: str, target: Target, canary: Canary | None) -> Deployed:
    if not target.bundle:
        bundle, version = freeze_current(tx, slug)
        require_reviewed(bundle, target.reviewed)
        if target.version not in (None, version):
            raise Stale(f"'{slug}' is at v{version} now, not v{target.version}. Review it again.")
        if canary and bundle.hash not in (canary.bundle, target.reviewed):
            raise Conflict(
                f"'{slug}' has changed since its canary of v{canary.version} began. To mean the "
                f"canary, add `--bundle {canary.bundle[:12]}`. To replace it with v{version}, "
                f"use `greenroom ship {slug}`, with or without --canary.",
                cause=Cause("changed_since_canary", slug),
            )
        return deploy_bundle(tx, bundle, version, target.env, target)
    current(tx, slug)
    wanted = target.bundle
    if wanted == "previous":
        wanted = canary.against_bundle if canary else _previous(tx, slug)
    bundle, version = load_bundle(tx.db, slug, wanted)
    for_everyone = target.env == "prod" and not target.canary
    if for_everyone and canary and bundle.hash == canary.against_bundle:
        return _roll_back(tx, canary, target.note)
    if for_everyone and (then := released_as(tx.db, bundle)):
        require_rights_over(tx, bundle)
        why = {"note": target.note} if target.note else {}
        why |= _replacing(tx.db, bundle, then, "prod")
        tx.audit("agent.restore", slug, env="prod", version=then, bundle=bundle.hash, **why)
        notes = tx.warn(*restore_warnings(tx.db, bundle))
        return _place(tx, bundle, then, "prod", notes, None)
    return deploy_bundle(tx, bundle, version, target.env, target)


def require_reviewed(bundle: Bundle, reviewed: str) -> None:
    if reviewed not in ("", bundle.hash):
        raise Stale(f"'{bundle.slug}' has changed since you reviewed it. Review it again.")


def restore_warnings(db: sa.Connection, bundle: Bundle) -> list[str]:
    found = (credentials_gone, undone_rollbacks, shut_out, failures_since)
    return [warning for find in found for warning in find(db, bundle)]


def _roll_back(tx: Tx, canary: Canary, note: str) -> Deployed:
    """Ends a canary, and leaves production as it is."""
    ended = end_canary(tx, canary, "rolled_back", note or "It was rolled back by hand.")
    live = deployments_of(tx, [canary.agent])[canary.agent, "prod"]
    return Deployed(**dict(live), warnings=[], ended_canary=ended, gate=None, triggers=[])


async def with_advice(actor: Actor, deployed: Deployed) -> Deployed:
    """Adds the warnings that only the runtime can give, which also readies the bundle to run."""
    try:
        bundle, _ = await actor.platform.database.read(
            lambda db: load_bundle(db, deployed.agent, deployed.bundle)
        )
        advice = await actor.platform.runner.warnings(bundle, deployed.env)
    except OUTAGE:
        return deployed  # It is committed, and its caller must not be told otherwise.
    return deployed.model_copy(update={"warnings": [*dict.fromkeys(deployed.warnings + advice)]})


def deploy_bundle(
    tx: Tx, bundle: Bundle, version: int, env: Env, rollout: Rollout = _PLAINLY
) -> Deployed:
    """Deploys after every check: rights, the hosts of secrets and, for production, the gate.

    Only a restore reaches production by another way, so the second person is asked for here.
    """
    _require_env(tx, bundle.slug, env)
    require_rights_over(tx, bundle)
    require_credentials(tx.db, bundle)
    production = compared_with(tx.db, bundle)[0] if rollout.canary else None
    sent = [use for member in bundle.walk() for use in member.secrets()]
    triggers = bundle.spec.triggers
    unsent = {*bundle.spec.signers(*ENVS), *secrets_needed(triggers, *ENVS)}
    notes = bind_secrets(tx, sent + secrets_sent(triggers, *ENVS), unsent)
    notes += bind_webhooks(tx, bundle.slug, bundle.spec)
    for name in bundle.spec.signers(*ENVS):
        notes += bind_signer(tx, name, bundle.slug, "outgoing")
    notes += memory_warnings(tx.db, bundle)
    gate, evidence = None, {"note": rollout.note} if rollout.note else {}
    if env == "prod":
        gate = review(tx, bundle)
        gate.require_open()
        evidence |= gate.model_dump(mode="json", exclude={"bundle", "open", "mock", "obstacles"})
        if not _shrinks(running_canary(tx.db, bundle.slug), bundle.hash, rollout):
            require_approval(tx, bundle)
        notes += tx.warn(*undone_rollbacks(tx.db, bundle))
    if store_bundle(tx, bundle, version):
        deployment_changed(tx.db, bundle.slug, "prod")  # which may run the same hash
    if production and rollout.canary:
        notes += canary_warnings(bundle, production)
        earlier = running_canary(tx.db, bundle.slug)
        deployed = _place_canary(tx, bundle, version, rollout.canary, notes, gate)
        what = {"version": version, "bundle": bundle.hash, "percent": rollout.canary}
        before = earlier.model_dump(include=set(what)) if earlier else {}
        if before != what:
            tx.audit("canary.deploy", bundle.slug, **what, **evidence, **changed(before, what))
        return deployed
    evidence |= _replacing(tx.db, bundle, version, env)
    tx.audit("agent.deploy", bundle.slug, env=env, version=version, bundle=bundle.hash, **evidence)
    return _place(tx, bundle, version, env, notes, gate)


def _replacing(db: sa.Connection, bundle: Bundle, version: int, env: Env) -> dict[str, Any]:
    """Says for the audit log what an environment runs now, and what it is about to."""
    running = sa.select(deployments.c.version, deployments.c.bundle)
    before = db.execute(running.filter_by(agent=bundle.slug, env=env)).mappings().first()
    return changed({env: before}, {env: {"version": version, "bundle": bundle.hash}})


def _shrinks(canary: Canary | None, bundle_hash: str, rollout: Rollout) -> bool:
    """Says whether a rollout gives the running canary the same share or a smaller one.

    To take users off a canary is a rollback in part, which neither waits nor asks.
    """
    if canary is None or rollout.canary is None:
        return False
    return canary.bundle == bundle_hash and rollout.canary <= canary.percent


@changes("user")
def stop(tx: Tx, slug: str, place: Place) -> Changed:
    """Stops a deployment, and answers with what was running. Calls in flight finish."""
    _require_env(tx, slug, place.env)
    current(tx, slug)
    canary = running_canary(tx.db, slug) if place.env == "prod" else None
    ended = canary and end_canary(tx, canary, "stopped", "Production was stopped.")
    running = deployments.delete().filter_by(agent=slug, env=place.env)
    row = tx.db.execute(running.returning(deployments)).mappings().first()
    if row is None:
        raise Conflict(f"'{slug}' is not deployed to {place.env}.")
    deployment_changed(tx.db, slug, place.env)
    follow_deployment(tx, slug, place.env, None)
    ran: dict[str, Any] = {place.env: {"version": row["version"], "bundle": row["bundle"]}}
    tx.audit("agent.stop", slug, env=place.env, bundle=row["bundle"], **changed(ran, {}))
    left = copies_left(tx, {slug: None}) if place.env == "prod" else ()
    return Changed(**dict(_view(tx, row)), warnings=list(left), ended_canary=ended)


@reads("view")
def list_deployments(tx: Tx, wanted: DeploymentFilter) -> list[Deployment]:
    query = (
        deployments.select()
        .where(tx.caller.visible(deployments.c.agent), *wanted.matching(deployments))
        .order_by(deployments.c.agent, deployments.c.env)
    )
    return [_view(tx, row) for row in tx.db.execute(wanted.of(query)).mappings()]


@reads("view")
def list_releases(tx: Tx, slug: str, page: Page) -> list[Release]:
    """Lists what production has run, newest first. Any of these bundles can be restored."""
    current(tx, slug)
    query = releases.select().filter_by(agent=slug).order_by(releases.c.id.desc())
    return [Release.model_validate(row) for row in tx.db.execute(page.of(query))]


def deployments_of(tx: Tx, slugs: list[str]) -> dict[tuple[str, Env], Deployment]:
    rows = tx.db.execute(deployments.select().where(deployments.c.agent.in_(slugs))).mappings()
    return {(row["agent"], row["env"]): _view(tx, row) for row in rows}


def address(tx: Tx, slug: str, env: Env) -> str:
    return f"{tx.origin}/{'gw' if env == 'prod' else 'gw-stage'}/{slug}"


def _require_env(tx: Tx, slug: str, env: Env) -> None:
    if env == "prod":
        tx.caller.require("release", "change production")
        tx.caller.require_agents([slug], "release")


def _previous(tx: Tx, slug: str) -> str:
    live = sa.select(deployments.c.bundle).filter_by(agent=slug, env="prod")
    earlier = sa.select(releases.c.bundle).filter_by(agent=slug).order_by(releases.c.id.desc())
    found: str | None = tx.db.scalar(earlier.where(releases.c.bundle.not_in(live)).limit(1))
    if found is None:
        raise Conflict(f"Production has run no earlier bundle of '{slug}'.")
    return found


def _place(
    tx: Tx, bundle: Bundle, version: int, env: Env, notes: list[str], gate: Review | None
) -> Deployed:
    release = Release(
        agent=bundle.slug,
        version=version,
        bundle=bundle.hash,
        deployed_by=tx.caller.name,
        deployed_at=tx.now,
    ).model_dump()
    ended = _make_way(tx, bundle, version, restores=gate is None) if env == "prod" else None
    row = release | {"env": env, "mock": bundle.is_mock(env)}
    upsert(tx.db, deployments, [row | {"credentials": _credentials(bundle, env)}])
    deployment_changed(tx.db, bundle.slug, env)
    follow_deployment(tx, bundle.slug, env, bundle.spec)
    if env == "prod":
        tx.db.execute(releases.insert(), release)
        withdraw_outdated(tx, bundle, version)
    own = TriggerFilter(agent=bundle.slug, env=env, deliveries=0)
    return Deployed(
        **dict(_view(tx, row)),
        warnings=notes + bundle_warnings(bundle, env),
        ended_canary=ended,
        gate=gate,
        triggers=list_triggers.within(tx, own) if bundle.spec.triggers else [],
    )


def _make_way(tx: Tx, bundle: Bundle, version: int, *, restores: bool) -> Canary | None:
    """Ends the canary, if there is one, as production takes a bundle."""
    if (canary := running_canary(tx.db, bundle.slug)) is None:
        return None
    status: Ending = "rolled_back" if restores else "replaced"
    if canary.bundle == bundle.hash:
        status = "promoted"
    return end_canary(tx, canary, status, f"Everyone was given v{version}.")


def _place_canary(
    tx: Tx, bundle: Bundle, version: int, percent: int, notes: list[str], gate: Review | None
) -> Deployed:
    """Starts a canary in place of any other, or changes the share of this bundle's."""
    earlier, ended = running_canary(tx.db, bundle.slug), None
    if earlier and earlier.bundle == bundle.hash:
        canary = resize_canary(tx, earlier, percent)
        if percent < earlier.percent:
            notes.append(f"It had {earlier.percent}%, so some of its users go back to production.")
    else:
        why = f"A canary of v{version} took its place."
        ended = earlier and end_canary(tx, earlier, "replaced", why)
        credentials = _credentials(bundle, "prod")
        canary = start_canary(tx, bundle, percent, version=version, credentials=credentials)
    return Deployed(
        **dict(_view(tx, dict(canary) | {"env": "prod"})),
        warnings=notes + bundle_warnings(bundle, "prod"),
        canary=canary,
        ended_canary=ended,
        gate=gate,
        triggers=[],
    )


def _credentials(bundle: Bundle, env: Env) -> list[str]:
    members = bundle.walk()
    secrets = {f"secret:{name}" for member in members for name, _ in member.secrets(env)}
    secrets |= {f"secret:{name}" for name in bundle.spec.signers(env)}
    secrets |= {f"secret:{name}" for name in secrets_needed(bundle.spec.triggers, env)}
    models = [chosen for member in members for chosen in member.models(env)]
    if env == "prod" and any(monitor.judge for monitor in bundle.spec.monitors):
        models += filter(None, [bundle.judge()])
    return sorted(secrets | {f"connection:{connection.name}" for connection, _ in models})


def _view(tx: Tx, row: Any) -> Deployment:
    return Deployment.model_validate({**row, "url": address(tx, row["agent"], row["env"])})
