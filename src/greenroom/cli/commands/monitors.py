import shlex
from collections.abc import Iterator
from typing import Any

import click

from greenroom.cli.answers import Answer, table, with_server
from greenroom.cli.client import Client
from greenroom.text import percent

Document = dict[str, Any]


@click.command()
@click.argument("slug")
@click.option(
    "--days",
    type=click.IntRange(1, 366),
    default=30,
    show_default=True,
    help="How many days to count, in UTC, today included.",
)
@click.option("--daily", is_flag=True, help="Show each day of each version.")
@with_server
async def command(client: Client, slug: str, days: int, daily: bool) -> Answer:
    """Show how each version of an agent scores in production.

    The scores come from the monitors in the agent's file, and from users' feedback.
    """
    quality = await client.get("agents", slug, "quality", days=days)
    first = ("VERSION", "DAY") if daily else ("VERSION",)
    parts = [f"{slug} in production, from {quality['since']} to {quality['until']} UTC"]
    for monitor in quality["monitors"]:
        headings = (*first, "RATE", "95% INTERVAL", "PASSED", "FAILED", "NO VERDICT")
        rows = table(headings, _rows(monitor, daily), "It has scored no run.")
        lines = [f"{monitor['name']} ({_sample(monitor['sample'])})", *rows.splitlines()]
        if monitor["failed"]:
            search = f"--monitor {shlex.quote(monitor['name'])} --verdict failed"
            lines.append(f"To see the failures: greenroom runs ls {slug} {search}")
        parts.append("\n  ".join(lines))
    if not quality["monitors"]:
        parts.append("Production has no monitors. Add `monitors` to the agent's file, and ship it.")
    feedback = (row[:-1] for row in _rows(quality["feedback"], daily))
    rows = table((*first, "RATE", "95% INTERVAL", "GOOD", "BAD"), feedback, "None was given.")
    lines = ["Feedback", *rows.splitlines()]
    if quality["feedback"]["failed"]:
        lines.append(f"To see the bad ones: greenroom runs ls {slug} --feedback 0")
    return Answer(quality, "\n\n".join([*parts, "\n  ".join(lines)]))


def _sample(share: float | None) -> str:
    if share is None:
        return "no longer in production"
    return "every run" if share == 1 else f"{share * 100:g}% of runs"


def _rows(signal: Document, daily: bool) -> Iterator[tuple[str, ...]]:
    for version in signal["versions"]:
        for each in reversed(version["days"]) if daily else [version]:
            rate = "" if each["rate"] is None else percent(each["rate"])
            interval = " to ".join(map(percent, each["interval"] or ()))
            counts = (f"{each[name]:,}" for name in ("passed", "failed", "errors"))
            day = [each["day"]] if daily else []
            yield f"v{version['version']}", *day, rate, interval, *counts
