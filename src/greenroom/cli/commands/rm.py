import sys

import click

from greenroom.cli.answers import Answer, with_server
from greenroom.cli.client import Client, ServerRefused
from greenroom.cli.warnings import warn
from greenroom.errors import GreenroomError


@click.command()
@click.argument("slugs", metavar="SLUG...", nargs=-1, required=True)
@click.option("-f", "--force", is_flag=True, help="Do not ask about an agent in production.")
@with_server
async def command(client: Client, slugs: tuple[str, ...], force: bool) -> Answer:
    """Delete agents from the server. This cannot be undone.

    It asks first if one of them is in production. If one cannot be deleted, none is. Their usage
    figures are kept.
    """
    seen = None if force else "ask"
    while True:
        try:
            headers = {"X-Confirm": seen} if seen else None
            result = await client.request(
                "POST", "removals", body={"agents": slugs}, headers=headers
            )
        except ServerRefused as refusal:
            if not (seen := refusal.body.get("confirm")):
                raise
            _ask(refusal.body["warnings"])
        else:
            return Answer(result, "\n".join(f"Deleted {a['slug']}." for a in result["removed"]))


def _ask(warnings: list[str]) -> None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        fix = "Nothing was deleted. Run this in a terminal, or pass --force."
        raise GreenroomError(" ".join([*warnings, fix]))
    for warning in warnings:
        warn(warning)
    if not click.confirm("Delete anyway?", err=True):
        raise GreenroomError("Nothing was deleted.")
