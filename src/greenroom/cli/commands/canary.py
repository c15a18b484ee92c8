from collections.abc import Iterator
from typing import Any

import click

from greenroom.amounts import money
from greenroom.cli.answers import Answer, canary_standing, table, when, with_server
from greenroom.cli.client import Client

Report = dict[str, Any]

_SIDES = ("production", "canary")
_BLANK = " "  # An empty cell would be a dash.


@click.command()
@click.argument("slug")
@with_server
async def command(client: Client, slug: str) -> Answer:
    """Compare an agent's canary with production, or show how its last canary ended.

    To start a canary, use `greenroom ship SLUG --canary PERCENT`.
    """
    report = await client.get("agents", slug, "canary")
    sides = f"PRODUCTION v{report['against_version']}", f"CANARY v{report['version']}"
    headings = "SIGNAL", *sides, "VERDICT"
    parts = [_heading(report), table(headings, _rows(report)), "\n".join(_notes(report))]
    return Answer(report, "\n\n".join(parts))


def _heading(report: Report) -> str:
    if report["status"] == "running":
        return f"{canary_standing(report)} Since {when(report['deployed_at'])}."
    ending = (
        f"By {report['ended_by']}, at {when(report['ended_at'])}, when it had {report['percent']}%."
    )
    return f"{canary_standing(report)}\n{ending}"


def _rows(report: Report) -> Iterator[tuple[str, ...]]:
    for signal in report["signals"]:
        yield signal["title"], *(_rate(signal[side]) for side in _SIDES), signal["verdict"]
    sides = [report[side] for side in _SIDES]
    yield "Runs", *(f"{side['runs']:,}" for side in sides), _BLANK
    yield "Cost of a run", *map(_cost, sides), _BLANK
    yield "Latency", *map(_latency, sides), _BLANK


def _rate(side: Report) -> str:
    if side["rate"] is None:
        return ""
    low, high = side["interval"]
    return f"{side['rate']:.1%} ({low:.1%} to {high:.1%}) of {side['users']:,}"


def _cost(side: Report) -> str:
    return money(side["cost_per_run_usd"], side["unpriced_runs"]) if side["runs"] else ""


def _latency(side: Report) -> str:
    return f"p50 {side['p50_ms']:,} ms, p95 {side['p95_ms']:,} ms" if side["runs"] else ""


def _notes(report: Report) -> Iterator[str]:
    slug = report["agent"]
    yield "A rate has its 95% interval and its number of users. Each user counts once."
    yield f"Verdict: {report['verdict']}."
    for signal in report["signals"]:
        if signal["verdict"] == "worse":
            yield f"Runs that show why ({signal['name']}):"
            yield from (f"  greenroom runs show {run}" for run in signal["failed_runs"][:3])
    for message in report["outbox"]:
        if message["error"]:
            yield f"Its `notify` message is {message['status']}. {message['error']}"
    if report["status"] == "running":
        yield f"To promote it: greenroom deploy {slug} --prod"
        yield f"To end it: greenroom rollback {slug} --prod"
