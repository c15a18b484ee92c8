import click

from greenroom.cli.answers import Answer, answering
from greenroom.cli.client import ServerRefused, connect
from greenroom.cli.credentials import forget_login, saved_login
from greenroom.errors import GreenroomError


@click.command()
@answering
async def command() -> Answer:
    """Sign out of the server, or forget the saved key."""
    if (login := saved_login()) is None:
        return Answer({"url": None, "warnings": []}, "You are not signed in.")
    warnings = []
    try:
        async with connect(login) as client:
            await client.request("POST", "logout", body={})
    except GreenroomError as error:
        if not (isinstance(error, ServerRefused) and error.status == 401):  # it had ended
            warnings.append(f"It is only forgotten here. {error}")
    forget_login()
    return Answer({"url": login.url, "warnings": warnings}, f"Signed out of {login.url}.")
