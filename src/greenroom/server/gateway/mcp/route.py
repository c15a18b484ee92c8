"""`mcp`: the agent as one tool."""

from typing import Annotated, Any

from mcp import types
from pydantic import Field

from greenroom.agents.spec.validate import validate
from greenroom.models.messages import UserMessage
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.shapes import Input
from greenroom.platform.errors import Busy
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.suspension import waiting_field, waiting_note
from greenroom.runtime.call import Call
from greenroom.server.gateway.exchange import Exchange, introduce
from greenroom.server.gateway.mcp.server import Answered, ServedTool, serve_tools


class Arguments(Input):
    message: Annotated[str, Field(min_length=1)]
    """The whole request. The agent sees nothing else, and remembers no earlier call."""


_SCHEMA = Arguments.model_json_schema()


async def handle(exchange: Exchange) -> None:
    live = await exchange.live()
    bundle, (name, description) = live.bundle, introduce(live)
    busy: list[Busy] = []  # Other failures are the tool's own. This one is a status, as elsewhere.
    meta: dict[str, Any] = {}

    async def ask(actor: Actor, arguments: dict[str, Any]) -> Answered:
        call = Call([UserMessage.of(validate(Arguments, arguments).message)])
        run = MeteredRun(actor, live.routed(actor.caller.user), "mcp")
        meta["greenroom/run"] = run.id
        try:
            answer = await run.run(call)
        except Busy as refusal:
            busy.append(refusal)
            raise
        if answer.job:
            return {"message": waiting_note(answer), **waiting_field(answer)}
        short = f"\n\n[It stopped short: {answer.reason}.]" if answer.status == "limit" else ""
        return answer.text + short

    listing = types.Tool(
        name=bundle.slug, title=name, description=description, input_schema=_SCHEMA
    )
    tools = [ServedTool(listing, ask)]
    await serve_tools(exchange, bundle.slug, tools, withdrawn=lambda: busy, meta=meta)
    if busy and not exchange.response.streaming:
        raise busy[0]
