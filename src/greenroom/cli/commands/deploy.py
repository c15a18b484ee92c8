import click

from greenroom.cli.answers import Answer, promoted, with_environment, with_server
from greenroom.cli.client import Client


@click.command()
@click.argument("slug")
@with_environment
@click.option("--bundle", help="A stored bundle's hash, in place of the current version.")
@click.option("--stop", is_flag=True, help="Take the agent out of the environment.")
@with_server
async def command(client: Client, slug: str, env: str, bundle: str | None, stop: bool) -> Answer:
    """Deploy an agent to stage or, once its tests pass, to production."""
    if stop and bundle:
        raise click.UsageError("--stop takes no --bundle.")
    if stop:
        stopped = await client.request("POST", "agents", slug, "stop", body={"env": env})
        return Answer(stopped, f"{slug} v{stopped['version']} no longer runs in {env}.")
    if env == "prod" and not bundle:
        from greenroom.cli.testing.on_server import announce_promotion

        await announce_promotion(client, slug)
    target = {"env": env, "bundle": bundle}
    result = await client.request("POST", "agents", slug, "deploy", body=target)
    return Answer(result, promoted(result))
