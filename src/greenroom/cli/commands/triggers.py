import json
from typing import Any, BinaryIO

import click

from greenroom.cli.answers import Answer, how_it_starts, table, when, with_server
from greenroom.cli.client import Client
from greenroom.cli.following import Follower
from greenroom.cli.job_answers import job_outcome
from greenroom.errors import ConfigError

_REPLIES = {"sent": "arrived", "pending": "not yet", "failed": "did not arrive"}


@click.group()
def command() -> None:
    """List the schedules and webhooks that start jobs, and try one on stage."""


@command.command()
@click.argument("slug", required=False)
@click.option(
    "--env", type=click.Choice(["stage", "prod"]), help="Only this environment.  [default: both]"
)
@click.option(
    "--deliveries",
    type=click.IntRange(0, 50),
    default=5,
    show_default=True,
    help="How many deliveries to show for each trigger.",
)
@with_server
async def ls(client: Client, slug: str | None, env: str | None, deliveries: int) -> Answer:
    """List deployed triggers and their latest deliveries.

    It shows each webhook's address, and each schedule's next time.
    """
    found = await client.get_all("triggers", agent=slug, env=env, deliveries=deliveries)
    return Answer(found, "\n\n".join(map(_described, found)) or "No triggers are deployed.")


@command.command()
@click.argument("slug")
@click.argument("name")
@click.option(
    "--payload",
    type=click.File("rb"),
    metavar="FILE",
    help="A file with the webhook's JSON body, or - for standard input.",
)
@click.option("--detach", is_flag=True, help="Print the job's id, and do not wait for it.")
@with_server
async def fire(
    client: Client, slug: str, name: str, payload: BinaryIO | None, detach: bool
) -> Answer:
    """Fire a trigger on stage by hand, and follow its job.

    The payload needs no signature.
    """
    body = {"payload": _read(payload) if payload else {}}
    delivery = await client.request("POST", "agents", slug, "triggers", name, "fire", body=body)
    if not (job := delivery["job"]):
        return Answer(delivery, f"It started no job. {delivery['reason']}", failed=True)
    if detach:
        return Answer(delivery, job)
    sends = "goes to stage's address" if delivery["reply"] else "is sent only to a reply.stage.url"
    click.echo(f"Queued {job}. A reply {sends}.", err=True)
    return job_outcome(await Follower(client, job, wait=False).follow(owns_job=True))


def _read(file: BinaryIO) -> Any:
    try:
        payload = json.load(file)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"--payload is not JSON: {error}.") from None
    if not isinstance(payload, dict):
        raise ConfigError('--payload must be a JSON object, such as {"action": "opened"}.')
    return payload


def _described(trigger: dict[str, Any]) -> str:
    place = "production" if trigger["env"] == "prod" else "stage"
    rows = (
        (when(each["at"]), each["outcome"], _job(each), _REPLIES.get(each["reply"]), _why(each))
        for each in trigger["deliveries"]
    )
    lines = table(("WHEN", "DELIVERY", "JOB", "REPLY", "WHY"), rows).splitlines()
    heading = f"{trigger['agent']} {trigger['name']} ({place}): {how_it_starts(trigger)}"
    return "\n  ".join([heading, *lines])


def _job(delivery: dict[str, Any]) -> str:
    return f"{delivery['job']} ({delivery['job_status'] or 'expired'})" if delivery["job"] else ""


def _why(delivery: dict[str, Any]) -> str:
    fault = delivery["reply_error"]
    return f"{delivery['reason']} Its reply failed. {fault}" if fault else str(delivery["reason"])
