"""`v1/messages`, and its errors."""

from typing import Any

from greenroom.platform.errors import Refusal, TooLong
from greenroom.server.gateway.anthropic.message import MessageEvents, message
from greenroom.server.gateway.anthropic.request import MessagesRequest
from greenroom.server.gateway.exchange import Exchange, Route
from greenroom.server.gateway.reading import read_body
from greenroom.server.gateway.turns.stream import named
from greenroom.server.gateway.turns.turn import Turn

_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


async def create(exchange: Exchange) -> None:
    asked, response = await read_body(MessagesRequest, exchange.request), exchange.response
    turn, call = await Turn.open(exchange, asked, "messages"), asked.call()
    turn.route(call)
    response.add_headers({"request-id": turn.run.id})
    if asked.stream:
        response.keep_alive = lambda: named("ping")
        response.failure = lambda refusal: named("error", error=_error(refusal))
        events = MessageEvents(turn.run, call, shows_reasoning=asked.shows_reasoning)
        await response.stream(events.last(await turn.answer(call, events)), last=True)
    else:
        await response.json(message(turn.run, call, await turn.answer(call)))


async def count_tokens(exchange: Exchange) -> None:
    asked = await read_body(MessagesRequest, exchange.request)
    turn, call = await Turn.open(exchange, asked, "messages"), asked.call()
    turn.route(call)
    await exchange.response.json({"input_tokens": await turn.count_tokens(call)})


def error_body(refusal: Refusal) -> object:
    return {"type": "error", "error": _error(refusal)}


def _error(refusal: Refusal) -> dict[str, Any]:
    usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
    cause = "prompt is too long: " * isinstance(refusal, TooLong)  # on which Claude Code compacts
    return {"type": _ERRORS.get(refusal.status, usual), "message": f"{cause}{refusal}"}


ROUTES = {
    "v1/messages": Route(("POST",), create, error_body, query=("beta",)),
    "v1/messages/count_tokens": Route(("POST",), count_tokens, error_body, query=("beta",)),
}
