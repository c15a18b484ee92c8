import click

from greenroom.cli.answers import Answer, with_environment, with_server, with_user
from greenroom.cli.client import Client
from greenroom.cli.stdin import words_or_piped


@click.command()
@click.argument("slug")
@click.argument("message", nargs=-1)
@with_user("The end user whom the message is from.")
@with_environment
@with_server
async def command(
    client: Client, slug: str, message: tuple[str, ...], user: str | None, env: str
) -> Answer:
    """Send one message to a deployed agent, and print its answer.

    Without a MESSAGE, it reads one from standard input.
    """
    text = words_or_piped(message)
    if not text.strip():
        raise click.UsageError("Give a message, as an argument or on standard input.")
    body = {"message": text, "env": env, **({"user": user} if user else {})}
    result = await client.request("POST", "agents", slug, "chat", body=body)
    return Answer(result, result["reply"])
