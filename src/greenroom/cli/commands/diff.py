import click

from greenroom.cli.answers import VERSION, Answer, with_server
from greenroom.cli.client import Client


@click.command()
@click.argument("slug")
@click.argument("old", metavar="[FROM]", type=VERSION, required=False)
@click.argument("new", metavar="[TO]", type=VERSION, required=False)
@with_server
async def command(client: Client, slug: str, old: int | None, new: int | None) -> Answer:
    """Compare two versions of an agent on the server, with their files.

    By default, it compares the latest two.
    """
    found = await client.get("agents", slug, "diff", from_version=old, to_version=new)
    same = f"v{found['from_version']} and v{found['to_version']} of {slug} are the same."
    return Answer(found, found["diff"].removesuffix("\n") or same)
