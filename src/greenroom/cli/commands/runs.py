import sys
from datetime import UTC, datetime, timedelta

import click

from greenroom.cli import run_answers
from greenroom.cli.answers import VERSION, Answer, with_server, with_user
from greenroom.cli.client import Client
from greenroom.cli.testing.to_test import to_test
from greenroom.durations import parse_duration
from greenroom.errors import ConfigError
from greenroom.text import escaped_line

_SCORES = {"0": 0, "bad": 0, "1": 1, "good": 1}
_GROUPS = {"key": "key_id"} | {by: by for by in ("agent", "model", "day", "env", "channel")}


def _time(text: str) -> str:
    """Reads a date, a time, or a duration before now."""
    try:
        return datetime.fromisoformat(text.strip().removesuffix("UTC").strip()).isoformat()
    except ValueError:
        pass
    try:
        if not text.strip()[-1:].isdigit():
            return (datetime.now(UTC) - timedelta(seconds=parse_duration(text))).isoformat()
    except (ConfigError, OverflowError):
        pass
    raise ValueError("write it like 2h, 7d, 2026-03-01 or '2026-03-01 14:30', in UTC.")


_env_option = click.option(
    "--env", type=click.Choice(["stage", "prod"]), help="Only this environment.  [default: both]"
)


@click.group()
def command() -> None:
    """Find and read what deployed agents did, and see what it cost."""


@command.command()
@click.argument("slug", required=False)
@click.option(
    "-q",
    "--text",
    metavar="WORDS",
    help="Only runs whose conversation contains all of these words.",
)
@with_user("Only this end user's.")
@_env_option
@click.option(
    "--bundle", metavar="HASH", help="Only runs of the bundle whose hash starts with this."
)
@click.option("--version", type=VERSION, metavar="N", help="Only runs of this version.")
@click.option("--feedback", type=click.Choice(list(_SCORES)), help="Only runs with this feedback.")
@click.option("--monitor", metavar="NAME", help="Only runs that this monitor scored.")
@click.option(
    "--verdict",
    type=click.Choice(["passed", "failed", "error"]),
    help="Only runs with this verdict, from --monitor or else from any monitor.",
)
@click.option("--error", is_flag=True, help="Only runs whose caller got an error.")
@click.option(
    "--since",
    type=_time,
    metavar="TIME",
    help="Only runs from this time on, as in 2h, 7d or 2026-03-01 (UTC).",
)
@click.option("--until", type=_time, metavar="TIME", help="Only runs before this time.")
@click.option(
    "--before", metavar="ID", help="Show the next page, which starts after the run with this id."
)
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=20,
    show_default=True,
    help="The most entries to list.",
)
@with_server
async def ls(
    client: Client, slug: str | None, feedback: str | None, error: bool, **filters: str | int | None
) -> Answer:
    """List runs, newest first.

    A run is listed only if it matches every filter that you give.
    """
    filters |= {"feedback": _SCORES.get(feedback or ""), "error": "true" if error else None}
    runs = await client.get("runs", agent=slug, **filters)
    if slug and not runs:
        await client.get("agents", slug)  # which says so if the slug is mistyped
    lines = [run_answers.listed(runs)]
    if len(runs) == filters["limit"]:
        lines.append(f"For older ones, add --before {runs[-1]['id']}")
    if filters["text"] and not runs:
        lines.append("Only text that is kept can be found. See: greenroom runs text")
    return Answer(runs, "\n".join(lines))


@command.command()
@click.argument("id")
@with_server
async def show(client: Client, id: str) -> Answer:
    """Print a run with its conversation, feedback and verdicts."""
    run = await client.get("runs", id)
    return Answer(run, run_answers.described(run))


@command.command()
@click.argument("slug", required=False)
@click.option(
    "--by",
    type=click.Choice(sorted(_GROUPS)),
    default="agent",
    show_default=True,
    help="What to group the figures by.",
)
@click.option(
    "--days",
    type=click.IntRange(1, 3660),
    default=30,
    show_default=True,
    help="How many days to count, in UTC, today included.",
)
@_env_option
@with_server
async def usage(client: Client, slug: str | None, by: str, days: int, env: str | None) -> Answer:
    """Add up requests, errors, tokens, cost and latency."""
    rows = await client.get_all("usage", agent=slug, by=_GROUPS[by], days=days, env=env)
    if slug and not rows:
        await client.get("agents", slug)  # which says so if the slug is mistyped
    return Answer(rows, run_answers.added_up(by, rows))


@command.command()
@click.argument("switch", required=False, type=click.Choice(["on", "off"]))
@click.argument("slug", required=False)
@click.option(
    "--traces", is_flag=True, help="Set instead whether OpenTelemetry traces include the kept text."
)
@with_server
async def text(client: Client, switch: str | None, slug: str | None, traces: bool) -> Answer:
    """Show or set whether production keeps conversations.

    Without a SLUG, the setting is for all agents.
    """
    if traces and (slug or not switch):
        raise click.UsageError("--traces takes on or off, and no SLUG: it holds for all kept text.")
    on = switch == "on"
    if slug is not None:
        settings = await client.request("PUT", "agents", slug, "text", body={"keep": on})
    elif switch:
        for_all: dict[str, object] = {"keep_production_text": on}
        for_all |= {} if on else {"keep_text_of": []}
        changed = {"text_in_traces": on} if traces else for_all
        settings = await client.request("PUT", "settings", body=changed)
    else:
        settings = await client.get("settings")
    said = run_answers.what_is_kept(settings)
    if slug and not on and settings["keep_production_text"]:
        said += (
            f"\nThat includes {slug}. To keep only some agents' text, run `greenroom runs text "
            "off`, and then turn each of them on."
        )
    return Answer(settings, said)


@command.command()
@click.argument("user")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@with_server
async def erase(client: Client, user: str, yes: bool) -> Answer:
    """Erase an end user's text, memory, feedback and jobs.

    This cannot be undone.
    """
    if not yes and sys.stdin.isatty():
        click.confirm(f"Erase all that is stored of {escaped_line(user)}?", abort=True, err=True)
    erased = await client.request("POST", "erasures", body={"user": user})
    return Answer(erased, erased["summary"])


command.add_command(to_test)
