"""Test runs and ships on a server, shown as they go."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import click
from pydantic import TypeAdapter
from rich.console import Console

from greenroom.cli.answers import canary_standing, promoted
from greenroom.cli.client import Client, PromotionWaiting, ServerRefused
from greenroom.cli.testing.live_writes import announce
from greenroom.cli.testing.progress import Progress
from greenroom.cli.testing.table import show
from greenroom.cli.warnings import warn
from greenroom.errors import ConfigError, GreenroomError
from greenroom.evals.results import LOST, CaseResult, Comparison, DatasetRate, SinceProduction
from greenroom.evals.spool import Spool, SpooledReport
from greenroom.evals.tally import Tally
from greenroom.models.usage import Usage
from greenroom.text import printable

Event = dict[str, Any]
QUEUED_S = 10  # before it says why nothing happens


async def has_agents(client: Client, slugs: Sequence[str]) -> bool:
    """Says whether the server has these agents. Refuses a mix, which may be a misspelt name."""
    absent = []
    for slug in slugs:
        try:
            await client.get("agents", slug)
        except ServerRefused as refused:
            if refused.status != 404:
                raise
            absent.append(refused)
    if 0 < len(absent) < len(slugs):
        raise ConfigError(f"{absent[0]} The server has the rest: add --local to run all here.")
    return not absent


async def announce_live_writes(
    client: Client, slugs: Sequence[str], *, ask: bool = False, prefix: str = "", **runs: bool
) -> None:
    """Names what the agents' tests could change in production, before any is queued."""
    found, query = [], {name: "true" for name, wanted in runs.items() if wanted}
    for slug in slugs:
        try:
            found.append(await client.get("agents", slug, "live-writes", **query))
        except ServerRefused as refused:
            # An older server has no such route, and any other 4xx is the next request's too.
            if refused.status >= 500 or refused.status == 429:
                raise
    warnings = [prefix + text for each in found for text in each["warnings"]]
    announce(warnings, [tool for each in found for tool in each["tools"]], ask=ask)


async def announce_promotion(client: Client, slug: str) -> None:
    """Names the live writes of a promotion that will first test on production's models."""
    with contextlib.suppress(ServerRefused):  # The promotion itself gives the reason.
        obstacles = (await _announce_gate(client, slug))["obstacles"]
        if all(each["models"] == "prod" for each in obstacles):
            await announce_live_writes(client, [each["agent"] for each in obstacles])


async def _announce_gate(client: Client, slug: str, prefix: str = "") -> Event:
    """Prints what the promotion would warn of, while there is time to press Ctrl-C."""
    gate: Event = await client.get("agents", slug, "gate")
    for warning in gate.get("warnings", ()):
        warn(prefix + warning)
    return gate


async def run_tests(
    client: Client, slugs: Sequence[str], order: dict[str, Any], max_cost: float | None = None
) -> SpooledReport:
    """Runs the agents' tests one after the other. They share `max_cost`."""
    watched, stopped = _Watched(), ""
    slugs = list(dict.fromkeys(slugs))
    for slug in slugs:
        left = max_cost and max_cost - watched.spent
        if left is not None and left <= 0:
            stopped = f"The limit on cost was reached before the tests of {slug}."
            break
        body = order | _within(left)
        try:
            queued = await client.request("POST", "agents", slug, "test", body=body, wait="false")
        except ServerRefused as refused:
            fields = {error["path"] for error in refused.body.get("errors", ())}
            if fields & {"keywords", "failed"} and (watched.cases or slug != slugs[-1]):
                continue  # As in a local run, it is enough that one agent has such a case.
            raise
        events = client.events("GET", "tests", queued["id"], "events")
        async with cancelled_with_me(client, "tests", queued["id"]), contextlib.aclosing(events):
            run = await watched.follow(await anext(events), events)
        if stopped := run.get("stopped", ""):
            break
        if run["status"] == "cancelled":
            raise GreenroomError(f"The test run of {slug} was cancelled on the server.")
    return watched.report(stopped)


async def ship(
    client: Client,
    slug: str,
    version: int | None,
    max_cost: float | None = None,
    canary: int | None = None,
    note: str = "",
    *,
    among_others: bool = False,
) -> tuple[Event, str]:
    """Ships an agent, and returns the answer and its wording. Explains a failure on stderr."""
    prefix = f"{slug}: " * among_others
    with contextlib.suppress(ServerRefused):  # The ship itself gives the reason.
        await _announce_gate(client, slug, prefix)
    await announce_live_writes(client, [slug], prefix=prefix, sub_agents=True)
    body = {"version": version} | _within(max_cost) | ({"canary": canary} if canary else {})
    body |= {"note": note} if note else {}
    events = client.events("POST", "agents", slug, "ship", body=body, stream="true")
    async with contextlib.aclosing(events):
        while (event := await anext(events)).pop("type") == "run":
            watched = _Watched()
            async with cancelled_with_me(client, "tests", event["id"]):
                run = await watched.follow(event, events)
            report = watched.report(run.get("stopped", ""))
            if run["status"] == "failed":
                show(report, Console(stderr=True, highlight=False), verbose=False)
            elif any(report.counts[status] for status in LOST):  # which a dataset's rate allows
                since = (f"Since production: {each.label}." for each in report.since_production)
                click.echo(printable(" ".join([f"{report.summary}.", *since])), err=True)
    return event, "\n".join(promoted(each) for each in (*event["sub_agents"], event))


async def ship_each(
    client: Client, versions: dict[str, int]
) -> tuple[dict[str, list[Event]], list[str]]:
    """Ships agents, going on after a refusal. Returns them by how each fared, and the lines."""
    shipped: list[Event] = []
    refused: list[Event] = []
    waiting: list[Event] = []
    held: set[str] = set()  # with the subagents that were to go with them
    lines = []
    for slug, version in versions.items():
        if any(fault["path"] == slug for each in refused for fault in each.get("errors", ())):
            continue  # It has just failed as a subagent, and gets no second try.
        if slug in held:
            continue
        try:
            agent = await client.get("agents", slug)
            gate = await client.get("agents", slug, "gate") if agent["prod"] else {}
            if gate and gate["bundle"] == agent["prod"]["bundle"] and not agent.get("canary"):
                if all(slug != sub["agent"] for each in shipped for sub in each["sub_agents"]):
                    lines.append(f"{slug} is in production already.")
                continue
            # Only a person gives a canary to everyone, also once a case has been added to it.
            if (canary := gate.get("like_canary")) and canary["status"] == "running":
                lines.append(f"{canary_standing(canary)} It stays a canary.")
                continue
            if canary:
                fix = f"The files behave as it did. Change them, or run `greenroom ship {slug}`."
                refused.append({"agent": slug, "detail": f"{canary_standing(canary)} {fix}"})
                lines.append(f"{slug} was not shipped. {refused[-1]['detail']}")
                continue
            answer, text = await ship(client, slug, version, among_others=True)
            shipped.append(answer)
            lines.append(text)
        except PromotionWaiting as wait:
            waiting += wait.body["waiting"]
            held.update(slug for each in waiting for slug in each["agents"])
            lines.append(f"{slug} was not shipped yet. {wait}")
        except ServerRefused as refusal:
            refused.append({"agent": slug, **refusal.body})
            lines.append(f"{slug} was not shipped. {refusal}")
    return {"shipped": shipped, "refused": refused, "waiting": waiting}, lines


@contextlib.asynccontextmanager
async def cancelled_with_me(client: Client, kind: str, work_id: str) -> AsyncIterator[None]:
    """Cancels the work on the server at Ctrl-C, but not when the connection is lost."""
    try:
        yield
    except asyncio.CancelledError:
        with contextlib.suppress(GreenroomError):
            await client.request("POST", kind, work_id, "cancel")
            click.echo(f"Cancelled {work_id}.", err=True)
        raise


def _within(max_cost: float | None) -> Event:
    return {} if max_cost is None else {"max_cost_usd": max_cost}


class _Watched:
    """Makes one report of runs on a server, from their events."""

    def __init__(self) -> None:
        self._spool, self._tally = Spool(), Tally()
        self.cases = 0
        self._runs: list[Event] = []

    @property
    def spent(self) -> float:
        return sum(run.get("spent_usd") or 0 for run in self._runs)

    async def follow(self, run: Event, events: AsyncIterator[Event]) -> Event:
        """Follows a run from its first event, and returns its last."""
        models = " with production's model" if run["models"] == "prod" else ""
        heading = f"Testing {run['agent']} v{run['version']}{models} on the server ({run['id']})"
        click.echo(printable(heading), err=True)
        places = {name: place for place, name in enumerate(run["cases"], self.cases)}
        self.cases += len(places)
        datasets = map(DatasetRate.model_validate, run.get("datasets", ()))
        self._tally.expect(run["agent"], len(places), datasets)
        with Progress() as progress:
            progress.expect(run["agent"], run["cases"])
            event = await (_past_the_queue(events) if run["status"] == "queued" else anext(events))
            while (name := event.pop("type")) != "done":
                if name == "case":
                    result = CaseResult.model_validate(event)
                    self._spool.put(places[result.name], result)
                    self._tally.add(result)
                    progress.finished(result)
                event = await anext(events)
        self._runs.append(event)
        return event

    def report(self, stopped: str) -> SpooledReport:
        runs = self._runs
        summary = self._tally.summary(
            warnings=[warning for run in runs for warning in run["warnings"]],
            duration_s=sum(run["duration_s"] for run in runs),
            comparisons=[Comparison.model_validate(c) for run in runs for c in run["comparisons"]],
            since_production=[
                SinceProduction.model_validate(since)
                for run in runs
                if (since := run.get("since_production"))
            ],
            stopped=stopped,
        )
        if any(run["status"] == "failed" for run in runs):
            summary.status = "failed"
        # The server also counts the trials of cases that came to no verdict.
        usages = TypeAdapter(list[Usage]).validate_python([run["usage"] for run in runs])
        summary.usage = sum(usages, Usage())
        summary.cost_usd = summary.usage.cost_usd
        return SpooledReport(**dict(summary), results=self._spool)


async def _past_the_queue(events: AsyncIterator[Event]) -> Event:
    waiting = "It is still queued. Is a worker running, and free?"
    reminder = asyncio.get_running_loop().call_later(
        QUEUED_S, lambda: click.echo(waiting, err=True)
    )
    try:
        return await anext(events)
    finally:
        reminder.cancel()
