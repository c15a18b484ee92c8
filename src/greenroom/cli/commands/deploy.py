import click

from greenroom.cli.answers import (
    Answer,
    after_its_canary,
    promoted,
    with_environment,
    with_note,
    with_server,
)
from greenroom.cli.client import Client
from greenroom.cli.flags.canary import canary_option


@click.command()
@click.argument("slug")
@with_environment
@click.option("--bundle", help="Deploy the bundle with this hash, and not the latest version.")
@canary_option
@click.option("--stop", is_flag=True, help="Stop serving the agent in this environment.")
@with_note
@with_server
async def command(
    client: Client,
    slug: str,
    env: str,
    bundle: str | None,
    canary: int | None,
    stop: bool,
    note: str,
) -> Answer:
    """Deploy an agent to stage or, once its tests have passed, to production.

    While the agent has a canary, --prod gives the canary to everyone, and --canary changes its
    share of the users.
    """
    given = {"--bundle": bundle, "--canary": canary, "--note": note}
    if stop and (flag := next(filter(given.get, given), None)):
        raise click.UsageError(f"--stop takes no {flag}.")
    if canary and click.get_current_context().params["env"] == "stage":
        raise click.UsageError("--canary is a share of production, and contradicts --env stage.")
    env = "prod" if canary else env
    if stop:
        stopped = await client.request("POST", "agents", slug, "stop", body={"env": env})
        text = f"{slug} v{stopped['version']} no longer runs in {env}."
        return Answer(stopped, after_its_canary(stopped, text))
    if env == "prod" and not bundle:
        from greenroom.cli.testing.on_server import announce_promotion

        await announce_promotion(client, slug)
    target = {"env": env, "bundle": bundle} | ({"canary": canary} if canary else {})
    target |= {"note": note} if note else {}
    result = await client.request("POST", "agents", slug, "deploy", body=target)
    return Answer(result, promoted(result))
