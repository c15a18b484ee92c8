import json

import click

from greenroom.cli import promotions
from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.approving import described, how_to_answer, visible
from greenroom.cli.client import Client
from greenroom.errors import GreenroomError
from greenroom.text import one_line


@click.group()
def command() -> None:
    """List and answer the tool calls and promotions that wait for a person."""


@command.command()
@click.argument("slug", required=False)
@click.option("--job", metavar="ID", help="Only this job's.")
@with_server
async def ls(client: Client, slug: str | None, job: str | None) -> Answer:
    """List the approvals that are waiting, oldest first."""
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
    waiting = [] if job else await client.get_all("promotions", agent=slug)
    promoted = (
        (each["id"], each["agent"], f"v{each['version']}", visible(each["asked_by"]), each["why"])
        for each in waiting
    )
    tables = table(headings, rows), table(("ID", "AGENT", "PROMOTES", "ASKED BY", "WHY"), promoted)
    text = "\n\n".join(filter(None, tables))
    return Answer(found + waiting, text or "Nothing waits for approval.")


@command.command()
@click.argument("id")
@with_server
async def show(client: Client, id: str) -> Answer:
    """Show exactly what one approval would allow.

    For a tool call, that is the call with all its arguments. For a promotion, it is the diff, the
    new rights and the test runs.
    """
    if promotions.is_promotion(id):
        promotion = await client.get("promotions", id)
        return Answer(promotion, promotions.described(promotion))
    found = await client.get("approvals", id=id)
    if not found:
        raise GreenroomError(
            f"{id} is not a pending approval that this key can see. "
            "`greenroom approvals ls` lists them."
        )
    return Answer(found[0], f"{described(found[0])}\n{how_to_answer(found[0])}")


@command.command()
@click.argument("id")
@click.option("--reason", default="", help="Why you allow it, for the audit log.")
@with_server
async def allow(client: Client, id: str, reason: str) -> Answer:
    """Allow a tool call to run once, or approve a promotion."""
    return await _answer(client, id, "allow", reason)


@command.command()
@click.argument("id")
@click.option(
    "--reason", default="", help="Why you deny it. The agent or the promotion's author reads this."
)
@with_server
async def deny(client: Client, id: str, reason: str) -> Answer:
    """Deny a tool call, or decline a promotion.

    After a denied call, the job goes on without it.
    """
    return await _answer(client, id, "deny", reason)


@command.command()
@click.argument("when", type=click.Choice(["never", "risky", "always"]))
@click.option("--team", metavar="NAME", help="For every agent of this team.")
@click.option("--agent", metavar="SLUG", help="For this agent.")
@with_server
async def require(client: Client, when: str, team: str | None, agent: str | None) -> Answer:
    """Set which promotions need a second person's approval.

    Only an admin can do this. A promotion is risky if it is the agent's first release, if it
    removes or changes test cases, or if it widens the agent's rights.
    """
    if bool(team) == bool(agent):
        raise click.UsageError("Give either --team NAME or --agent SLUG.")
    body = {"when": when, "team": team, "agent": agent}
    rule = await client.request("PUT", "promotion-rules", body=body)
    return Answer(rule, f"The rule for {f'the team {team}' if team else agent} is now: {when}.")


@command.command()
@with_server
async def rules(client: Client) -> Answer:
    """List the teams and agents that need a second person."""
    found = await client.get_all("promotion-rules")
    rows = ((each["team"], each["agent"], each["when"]) for each in found)
    empty = "No promotion needs a second person."
    return Answer(found, table(("TEAM", "AGENT", "WHEN"), rows, empty))


async def _answer(client: Client, id: str, decision: str, reason: str) -> Answer:
    body = {"decision": decision, "reason": reason}
    if promotions.is_promotion(id):
        done = await client.request("POST", "promotions", id, body=body)
        then = "\nIt goes live when someone promotes or ships it again." * (decision == "allow")
        return Answer(done, visible(promotions.standing(done)) + then)
    done = await client.request("POST", "approvals", id, body=body)
    return Answer(done, f"{done['status'].capitalize()} {done['tool']} in {done['job']}.")
