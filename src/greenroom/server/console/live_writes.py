"""What the console says before it starts tests that could change production."""

from greenroom.platform.core.operations import Actor
from greenroom.platform.errors import Forbidden, Invalid
from greenroom.platform.releases.live_writes import list_live_writes


async def live_write_question(who: Actor, slug: str, *, sub_agents: bool = False) -> str | None:
    """Words the question, or returns None if the tests can send no real request."""
    try:
        tools = (await list_live_writes(who, slug, sub_agents=sub_agents)).tools
    except (Forbidden, Invalid):  # Starting the tests is then refused, with the reason.
        return None
    return f"Let the tests call {', '.join(tools)} in production?" if tools else None
