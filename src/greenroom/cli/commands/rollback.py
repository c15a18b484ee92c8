import click

from greenroom.cli.answers import VERSION, Answer, deployed, with_server
from greenroom.cli.client import Client
from greenroom.errors import GreenroomError


@click.command()
@click.argument("slug")
@click.argument("version", type=VERSION, required=False)
@click.option("--prod", is_flag=True, help="Restore production's previous bundle, at once.")
@click.option(
    "--bundle",
    help="With --prod, restore the bundle with this hash. Production must have run it before.",
)
@with_server
async def command(
    client: Client, slug: str, version: int | None, prod: bool, bundle: str | None
) -> Answer:
    """Go back to an earlier release or an earlier version of an agent.

    With --prod, production at once runs the bundle that it ran before. If the agent has a canary,
    --prod only ends that canary.

    With a VERSION, that version's spec is saved as a new version, and nothing is deployed.
    """
    if prod == bool(version) or (bundle and not prod):
        raise click.UsageError(
            "Give a VERSION, or --prod with or without --bundle. `greenroom ls SLUG` lists both."
        )
    if bundle:
        await _require_released(client, slug, bundle)
    if prod:
        target = {"env": "prod", "bundle": bundle or "previous"}
        result = await client.request("POST", "agents", slug, "deploy", body=target)
        return Answer(result, deployed(result))
    agent = await client.request("POST", "agents", slug, "rollback", body={"version": version})
    text = f"{slug} v{agent['version']} has the spec of v{version}. What is deployed is unchanged."
    return Answer(agent, text)


async def _require_released(client: Client, slug: str, bundle: str) -> None:
    """Refuses a bundle that production has never run.

    The route would take a bundle that passed its tests, and so give a canary to everyone.
    """
    ran = [each["bundle"] for each in await client.get_all("agents", slug, "releases")]
    if bundle != "previous" and not any(each.startswith(bundle) for each in ran):
        raise GreenroomError(
            f"Production has not run '{bundle}' for everyone, so there is nothing to go back to. "
            f"`greenroom ls {slug}` lists what it has, and `deploy --prod --bundle` promotes."
        )
