from typing import Any

import click

from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.client import Client


@click.command()
@click.argument("words", nargs=-1)
@click.option("--person", metavar="NAME", help="Only what this person, or this key, did.")
@click.option("--action", help="Only this action, such as agent.deploy.")
@click.option("--target", help="Only what was done to this agent, secret or the like.")
@click.option(
    "--limit",
    default=50,
    show_default=True,
    type=click.IntRange(1, 1000),
    help="The most entries to list.",
)
@with_server
async def command(client: Client, words: tuple[str, ...], **wanted: Any) -> Answer:
    """Search the log of who changed what on the server, newest first.

    If you give WORDS, only the entries that contain all of them are listed.
    """
    entries = await client.get("audit", q=" ".join(words), **wanted)
    rows = ((when(e["at"]), _who(e), e["action"], e["target_name"], e["summary"]) for e in entries)
    headings = ("TIME", "WHO", "ACTION", "TARGET", "WHAT CHANGED")
    return Answer(entries, table(headings, rows, "Nothing matches."))


def _who(entry: dict[str, Any]) -> str:
    return str(entry["actor"]) + f" ({entry['credential'] or 'key'})" * bool(entry["key_id"])
