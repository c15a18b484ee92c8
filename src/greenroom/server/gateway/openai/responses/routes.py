"""`v1/responses`: making a response, and reading, cancelling and deleting a stored one."""

import time

from greenroom.agents.problems import Problem
from greenroom.platform.errors import Malformed
from greenroom.platform.runs.feedback import run_of_response
from greenroom.platform.runs.live import live_agent
from greenroom.platform.runs.responses import (
    Asked,
    Earlier,
    NoResponse,
    Responses,
    StoredResponse,
    agent_of,
    new_id,
)
from greenroom.server.disconnects import for_client
from greenroom.server.gateway.exchange import Exchange, Route
from greenroom.server.gateway.openai.errors import error_body
from greenroom.server.gateway.openai.responses.output import (
    ResponseBuilder,
    ResponseEvents,
    response_of,
)
from greenroom.server.gateway.openai.responses.request import ResponsesRequest
from greenroom.server.gateway.openai.responses.stored import document_of, follow
from greenroom.server.gateway.openai.responses.tools import aliases_of
from greenroom.server.gateway.reading import read_body
from greenroom.server.gateway.turns.turn import Turn

_NOTHING_EARLIER = Earlier()


async def create(exchange: Exchange) -> None:
    (request, turn, responses, asked), response = await _read(exchange), exchange.response
    id, aliases = new_id(), aliases_of(request.all_tools)
    head = {"id": id, "object": "response", "created_at": int(time.time())}
    output = ResponseBuilder(head | {"model": turn.live.bundle.slug} | request.echo(), aliases)
    if request.background:
        prepared = await turn.prepare(asked.call)
        stored = await responses.start_job(turn.live, id, output.head, aliases, asked, prepared)
        await _show(exchange, responses, stored, stream=bool(request.stream))
        return
    turn.run.id, events = run_of_response(id), None
    if request.stream:
        events = ResponseEvents(output, shows_reasoning=request.shows_reasoning)
        response.failure, response.keep_alive = events.failure, events.keep_alive
    answer, calls = await turn.answer(asked.call, events)
    frames = events.finish(answer, calls) if events else b""
    document = output.ended(answer) if events else output.whole(answer, calls)
    if request.store is not False:
        responses.keep(id, output.head if answer.job else document, asked, answer, calls)
    if events:
        await response.stream(frames + events.last(document), last=True)
    else:
        await response.json(document)


async def count_tokens(exchange: Exchange) -> None:
    _, turn, _, asked = await _read(exchange)
    tokens = await turn.count_tokens(asked.call)
    await exchange.response.json({"object": "response.input_tokens", "input_tokens": tokens})


async def read_or_delete(exchange: Exchange) -> None:
    responses, query = await _responses(exchange), exchange.request.query_params
    stored = await responses.find(exchange.id)
    if exchange.request.method == "DELETE":
        await responses.delete(stored)
        await exchange.response.json({"id": stored.id, "object": "response", "deleted": True})
        return
    after = query.get("starting_after", "")
    if after and not (after.isdecimal() and len(after) < 10):
        raise Malformed.of(Problem("starting_after", "must be an event's `sequence_number`."))
    stream = query.get("stream", "").lower() == "true"
    await _show(exchange, responses, stored, stream=stream, after=int(after or -1))


async def cancel(exchange: Exchange) -> None:
    responses = await _responses(exchange)
    stored = await responses.cancel(await responses.find(exchange.id))
    await exchange.response.json(document_of(stored))


async def _read(exchange: Exchange) -> tuple[ResponsesRequest, Turn, Responses, Asked]:
    request = await read_body(ResponsesRequest, exchange.request)
    request.check()
    turn = await Turn.open(exchange, request, "responses")
    responses, earlier = Responses(turn.run.actor, turn.live), _NOTHING_EARLIER
    if request.previous_response_id:
        earlier = await responses.recall(request.previous_response_id)
    items = await _items(responses, ids) if (ids := request.references) else {}
    asked = Asked(earlier, *request.call(earlier, items))
    turn.route(asked.call)
    return request, turn, responses, asked


async def _items(responses: Responses, ids: list[str]) -> dict[str, object]:
    found = await responses.find_all({*map(response_of, ids)})
    items = {item["id"]: item for stored in found for item in document_of(stored)["output"]}
    if missing := [id for id in ids if id not in items]:
        raise NoResponse(f"No stored response has the item '{missing[0][:100]}'.")
    return items


async def _responses(exchange: Exchange) -> Responses:
    actor = exchange.actor
    slug = exchange.slug or await agent_of(actor, exchange.id)
    return Responses(actor, await live_agent(actor, slug, exchange.env))


async def _show(
    exchange: Exchange, responses: Responses, stored: StoredResponse, stream: bool, after: int = -1
) -> None:
    if not stream:
        await exchange.response.json(document_of(stored))
    elif stored.job:
        await for_client(exchange.request, follow(responses, stored, exchange.response, after))
    else:
        raise Malformed.of(Problem("stream", "is only for a response that is a job."))


ROUTES = {
    "v1/responses": Route(("POST",), create, error_body),
    "v1/responses/input_tokens": Route(("POST",), count_tokens, error_body),
    "v1/responses/ID": Route(
        ("GET", "DELETE"), read_or_delete, error_body, query=("stream", "starting_after")
    ),
    "v1/responses/ID/cancel": Route(("POST",), cancel, error_body),
}
