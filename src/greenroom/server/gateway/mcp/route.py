"""`mcp`: the agent as one tool."""

from typing import Annotated, Any

from mcp import types
from pydantic import Field

from greenroom.agents.spec.resolve import describe
from greenroom.agents.spec.validate import validate
from greenroom.models.messages import UserMessage
from greenroom.platform.calls import MeteredRun
from greenroom.platform.operations import Actor
from greenroom.platform.shapes import Input
from greenroom.runtime.served.call import Call
from greenroom.server.gateway.exchange import Exchange
from greenroom.server.gateway.mcp.server import ServedTool, serve_tools


class Arguments(Input):
    message: Annotated[str, Field(min_length=1)]
    """The whole request. The agent sees nothing else, and remembers no earlier call."""


_SCHEMA = Arguments.model_json_schema()


async def handle(exchange: Exchange) -> None:
    live = await exchange.live()
    bundle, name = live.bundle, live.bundle.name or live.bundle.slug

    async def ask(actor: Actor, arguments: dict[str, Any]) -> str:
        call = Call([UserMessage.of(validate(Arguments, arguments).message)])
        answer = await MeteredRun(actor, live, "mcp").run(call)
        short = f"\n\n[It stopped short: {answer.reason}.]" if answer.status == "limit" else ""
        return answer.text + short

    description = f"Ask the agent {name}. {describe(bundle)}".strip()
    if bundle.is_mock(live.env):
        description += "\nIt is the mock: it has no model, and echoes its input."
    listing = types.Tool(
        name=bundle.slug, title=name, description=description, input_schema=_SCHEMA
    )
    await serve_tools(exchange, bundle.slug, [ServedTool(listing, ask)])
