import json

import click

from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.approving import described, how_to_answer, visible
from greenroom.cli.client import Client
from greenroom.errors import GreenroomError
from greenroom.text import one_line


@click.group()
def command() -> None:
    """List and answer the calls that wait for a person."""


@command.command()
@click.argument("slug", required=False)
@click.option("--job", metavar="ID", help="Only this job's.")
@with_server
async def ls(client: Client, slug: str | None, job: str | None) -> Answer:
    """List the pending approvals, oldest first. `show` has the whole of a call."""
    found = await client.get_all("approvals", agent=slug, job=job)
    rows = (
        (
            *(each[key] for key in ("id", "agent", "env")),
            when(each["expires_at"]),
            visible(each["tool"]),
            visible(one_line(json.dumps(each["arguments"], ensure_ascii=False), 50)),
        )
        for each in found
    )
    headings = ("ID", "AGENT", "ENV", "EXPIRES", "TOOL", "ARGUMENTS")
    return Answer(found, table(headings, rows, "Nothing waits for approval."))


@command.command()
@click.argument("id")
@with_server
async def show(client: Client, id: str) -> Answer:
    """Show the exact call that waits."""
    found = await client.get("approvals", id=id)
    if not found:
        raise GreenroomError(
            f"{id} is not a pending approval that this key can see. "
            "`greenroom approvals ls` lists them."
        )
    return Answer(found[0], f"{described(found[0])}\n{how_to_answer(found[0])}")


@command.command()
@click.argument("id")
@click.option("--reason", default="", help="For the audit log.")
@with_server
async def allow(client: Client, id: str, reason: str) -> Answer:
    """Let the call run, once."""
    return await _answer(client, id, "allow", reason)


@command.command()
@click.argument("id")
@click.option("--reason", default="", help="For the agent and the audit log.")
@with_server
async def deny(client: Client, id: str, reason: str) -> Answer:
    """Refuse the call. Its job goes on without it."""
    return await _answer(client, id, "deny", reason)


async def _answer(client: Client, id: str, decision: str, reason: str) -> Answer:
    body = {"decision": decision, "reason": reason}
    done = await client.request("POST", "approvals", id, body=body)
    return Answer(done, f"{done['status'].capitalize()} {done['tool']} in {done['job']}.")
