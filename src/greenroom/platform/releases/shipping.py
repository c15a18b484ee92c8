"""The ways to production that run tests on the way: a promotion, and `ship`."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from greenroom.agents.problems import Cause
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.freeze import MAX_BUNDLE_BYTES
from greenroom.agents.spec.kinds import Env
from greenroom.json_values import count_values
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.errors import Conflict, Invalid, NotFound
from greenroom.platform.registry.bundles import MAX_BUNDLE_VALUES, freeze_current, load_bundle
from greenroom.platform.registry.versions import current
from greenroom.platform.releases.canaries import Canary, canaries_of, compared_with
from greenroom.platform.releases.cautions import copies_left, undone_rollbacks
from greenroom.platform.releases.deployments import (
    Deployed,
    Rollout,
    Target,
    deploy,
    deploy_bundle,
    deployments_of,
    require_reviewed,
    with_advice,
)
from greenroom.platform.releases.gate import (
    GateClosed,
    MissingPass,
    missing_pass,
    review,
    runs_wanted,
)
from greenroom.platform.releases.second_person import PromotionWaiting, Unapproved, ask_for_approval
from greenroom.platform.releases.test_runs import TestRun, TestRunSummary, follow_test_run
from greenroom.platform.releases.testing import MaxCost, TestOrder, queue_test
from greenroom.platform.runs.calls import admit
from greenroom.platform.runs.work_table import WorkEvent

MAX_COPIES = 250  # of agents, in all the bundles that one ship deploys


class _Running(NamedTuple):
    """What an agent runs in production."""

    bundle: str | None
    canary: Canary | None


_Production = dict[str, _Running]


class Ship(Rollout):
    max_cost_usd: MaxCost | None = None
    """Refuses if its test runs together have cost this much before their last trial."""


class Shipped(Deployed):
    tests: list[TestRunSummary]  # the runs that this ship made
    sub_agents: list[Deployed]  # those whose own production changed


@dataclass(frozen=True)
class _WantedRun:
    """A run that the gate wants."""

    bundle: Bundle
    version: int
    models: Env


async def release(actor: Actor, slug: str, target: Target) -> Deployed:
    """Deploys. Where production has other models than stage, the cases first run on those.

    A bundle that production has run before is restored at once, with nothing tested. One that
    waits for a second person is refused with 409, and the answer has the request in `waiting`.
    """
    async with _asking_for_approval(actor, target.note):
        deployed = await _test_and_deploy(actor, slug, target)
    # In an incident, the provider that advice would ask may be what is down.
    restored = deployed.env == "prod" and deployed.gate is None
    return deployed if restored else await with_advice(actor, deployed)


@asynccontextmanager
async def _asking_for_approval(
    actor: Actor, note: str, whole: Bundle | None = None
) -> AsyncIterator[None]:
    """Asks for what a promotion lacks: for the `whole` of a ship, and not just its first step."""
    try:
        yield
    except Unapproved as held:
        raise PromotionWaiting(await ask_for_approval(actor, whole or held.bundle, note)) from None


async def _test_and_deploy(actor: Actor, slug: str, target: Target) -> Deployed:
    try:
        return await deploy(actor, slug, target)
    except GateClosed as closed:
        if any(each.models == "stage" for each in closed.missing):
            raise
        before = await _in_production(actor, [slug])
        for each in closed.missing:
            bundle, version = await _stored(actor, each.agent, each.bundle)
            async for _ in _pass(
                actor, _WantedRun(bundle, version, "prod"), whole=False, cases=False
            ):
                pass
        return await _deploy_after_tests(actor, slug, target, before)


async def ship(actor: Actor, slug: str, order: Ship) -> Shipped:
    """Stages, tests and promotes, subagents first. Production takes all of them, or none.

    A canary has its own copies of its subagents, whose production stays as it is. If a second
    person must approve, it is refused with 409, and the answer has the request in `waiting`.
    """
    steps = [data async for _, data in ship_in_steps(actor, slug, order, whole=False, cases=False)]
    return Shipped.model_validate(steps[-1])


async def ship_in_steps(
    actor: Actor, slug: str, order: Ship, *, whole: bool = True, cases: bool = True
) -> AsyncGenerator[WorkEvent]:
    """Ships, and streams the events of each test run, and last `shipped`."""
    wanted_runs, notes, before = await _stage(actor, slug, order)
    actor = replace(actor, confirmation=None)  # It was asked before any test was paid for.
    tests, left = [], order.max_cost_usd
    for wanted_run in wanted_runs:
        if left is not None and left <= 0:
            untested = f"before the tests of '{wanted_run.bundle.slug}'"
            raise Conflict(f"The limit on cost was reached {untested}. Production is unchanged.")
        async for name, data in _pass(actor, wanted_run, left, whole=whole, cases=cases):
            yield name, data
        left = left and left - data["spent_usd"]
        tests.append(TestRunSummary.model_validate(data))
        notes += data["warnings"]
    async with _asking_for_approval(actor, order.note, wanted_runs[-1].bundle):
        *sub_agents, deployed = await _promote(actor, wanted_runs[-1], before, order)
    deployed = await with_advice(actor, deployed)
    deployed.warnings = list(dict.fromkeys(notes + deployed.warnings))
    shipped = Shipped(**dict(deployed), tests=tests, sub_agents=sub_agents)
    yield "shipped", shipped.model_dump(mode="json")


async def _pass(
    actor: Actor, wanted_run: _WantedRun, max_cost: float | None = None, *, whole: bool, cases: bool
) -> AsyncGenerator[WorkEvent]:
    """Yields the events of one test run, and raises unless it passes."""
    await admit(actor, wanted_run.bundle.slug)
    order = TestOrder(models=wanted_run.models, max_cost_usd=max_cost)
    run_id = await queue_test(actor, wanted_run.bundle, wanted_run.version, order)
    try:
        async for name, data in follow_test_run(actor, run_id, whole=whole, cases=cases):
            yield name, data
    except NotFound:
        raise NotFound(f"'{wanted_run.bundle.slug}' was deleted while its tests ran.") from None
    if (run := TestRun.model_validate(data)).status == "cancelled":
        why = run.stopped or f"The test run of '{run.agent}' was cancelled."
        raise Conflict(f"{why} Production is unchanged.")
    if run.status != "passed":
        raise GateClosed([await _failure(actor, wanted_run, run)])


@reads("release")
def _failure(tx: Tx, wanted_run: _WantedRun, run: TestRun) -> MissingPass:
    return missing_pass(tx.db, wanted_run.bundle, wanted_run.models, run)


@changes("release")
def _stage(tx: Tx, slug: str, order: Ship) -> tuple[list[_WantedRun], list[str], _Production]:
    """Deploys an agent and its subagents to stage, and lists the test runs that they need.

    The agent's own cases always run. A subagent's run unless they have passed as it is.
    """
    bundle, version = freeze_current(tx, slug)
    if order.version not in (None, version):
        raise Conflict(f"'{slug}' is at v{version} now, not v{order.version}. Nothing was shipped.")
    require_reviewed(bundle, order.reviewed)
    _require_room(bundle)
    if order.canary:
        compared_with(tx.db, bundle)  # which refuses before any test is paid for
    versions = {member.slug: current(tx, member.slug).version for member in bundle.walk()}
    # Its own deploy comes first, as that warns of every subagent by name.
    staged = [deploy_bundle(tx, m, versions[m.slug], "stage") for m in reversed(bundle.walk())]
    gate = review(tx, bundle)
    cautions = tx.warn(*gate.cautions(tx.caller), *undone_rollbacks(tx.db, bundle))
    lacking = {(each.agent, each.models) for each in gate.obstacles}
    wanted_runs = [
        _WantedRun(member, versions[member.slug], models)
        for member, models in runs_wanted(bundle)
        if member is bundle or (member.slug, models) in lacking
    ]
    return wanted_runs, staged[0].warnings + cautions, _in_production.within(tx, list(versions))


def _require_room(bundle: Bundle) -> None:
    """Refuses a ship whose bundles are together too large for one transaction.

    Each subagent is deployed by itself, and again in the bundle of every agent above it.
    """
    if not bundle.sub_agents:
        return  # It was measured as it was frozen.
    every = (copy for member in bundle.walk() for copy in member.walk())
    copies = list(islice(every, MAX_COPIES + 1))
    if len(copies) > MAX_COPIES:
        excess = f"{MAX_COPIES} agents"
    elif sum(copy.size for copy in copies) > MAX_BUNDLE_BYTES:
        excess = f"{MAX_BUNDLE_BYTES >> 20} MB"
    elif _values_in(bundle, copies) > MAX_BUNDLE_VALUES:
        excess = f"{MAX_BUNDLE_VALUES:,} values"
    else:
        return
    raise Invalid(
        f"Shipping '{bundle.slug}' would deploy more than {excess}, as each subagent counts again "
        "for every agent above it. Give it fewer or smaller subagents, or test each of these "
        "agents and then deploy this one to production."
    )


def _values_in(bundle: Bundle, copies: list[Bundle]) -> int:
    members = bundle.document()["agents"]
    values = {each["slug"]: count_values(json.dumps(each).encode()) for each in members}
    return sum(values[copy.slug] for copy in copies)


@changes("release")
def _promote(tx: Tx, tested: _WantedRun, before: _Production, order: Ship) -> list[Deployed]:
    bundle, version = freeze_current(tx, tested.bundle.slug)
    if (bundle.hash, version) != (tested.bundle.hash, tested.version):
        raise Conflict(
            f"'{bundle.slug}', or something that it uses, changed while its tests ran. "
            "Production is unchanged. Ship it again."
        )
    members = [bundle] if order.canary else bundle.walk()
    live = _in_production.within(tx, list(before))
    for member in members:
        _require_unmoved(member.slug, live[member.slug], before[member.slug], member.hash)
    promoted = [
        deploy_bundle(tx, member, current(tx, member.slug).version, "prod", order)
        for member in members
        if member is bundle or member.hash != live[member.slug].bundle
    ]
    for_everyone = {each.agent: each.bundle for each in promoted if not each.canary}
    promoted[-1].warnings += copies_left(tx, for_everyone)
    return promoted


@reads("release")
def _stored(tx: Tx, slug: str, bundle_hash: str) -> tuple[Bundle, int]:
    return load_bundle(tx.db, slug, bundle_hash)


@changes("release")
def _deploy_after_tests(tx: Tx, slug: str, target: Target, before: _Production) -> Deployed:
    live = _in_production.within(tx, [slug])
    deployed = deploy.within(tx, slug, target)
    _require_unmoved(slug, live[slug], before[slug], deployed.bundle)
    return deployed


@reads("release")
def _in_production(tx: Tx, slugs: list[str]) -> _Production:
    canaries = canaries_of(tx.db, slugs)
    live = {
        each.agent: each.bundle for each in deployments_of(tx, slugs).values() if each.env == "prod"
    }
    return {slug: _Running(live.get(slug), canaries.get(slug)) for slug in slugs}


def _require_unmoved(slug: str, live: _Running, before: _Running, wanted: str) -> None:
    """Refuses to go on if production has changed since the tests began.

    A release that was under way must not undo what someone did in an incident.
    """
    if live.bundle not in (before.bundle, wanted):
        raise Conflict(
            f"Someone {'changed' if live.bundle else 'stopped'} '{slug}' in production while the "
            "tests ran, and it stays as they left it. Try again if it is still wanted."
        )
    was, now = (each.canary and each.canary.bundle for each in (before, live))
    if wanted == was and wanted not in (now, live.bundle):
        raise Conflict(
            f"The canary of '{slug}' ended while the tests ran, and it stays ended. "
            f"`greenroom canary {slug}` says why.",
            cause=Cause("canary_ended", slug),
        )
