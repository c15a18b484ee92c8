"""`a2a`. The SDK reads JSON-RPC of either version, and writes the answer in the same."""

import asyncio

from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from greenroom.json_values import count_values, read_json
from greenroom.platform.errors import TooLarge
from greenroom.platform.runs.conversations import MAX_VALUES
from greenroom.server.bodies import parsed
from greenroom.server.gateway.a2a.handler import Handler
from greenroom.server.gateway.exchange import Exchange
from greenroom.server.gateway.forward import forward


async def handle(exchange: Exchange) -> None:
    live = await exchange.live()
    body = await exchange.request.body()
    if len(body) > MAX_VALUES and await parsed(count_values, body) > MAX_VALUES:
        raise TooLarge(f"An A2A request has at most {MAX_VALUES:,} JSON values. Send a file.")
    try:  # The SDK's parser lets in text that no answer can hold, such as half a surrogate pair.
        read_json(body)
    except ValueError as error:
        fault = JSONParseError(message=f"The body is not JSON: {error}.")
        await exchange.response.json(build_error_response(None, fault))
        return

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        dispatcher = JsonRpcDispatcher(handler, enable_v0_3_compat=True)
        response = await dispatcher.handle_requests(Request(scope, receive))
        await response(scope, receive, send)

    # A task may outlive its answer. It stays part of this request, which a shutdown waits for.
    async with asyncio.TaskGroup() as background:
        handler = Handler(exchange.actor, live, background)
        await forward(exchange, answer, withdrawn=lambda: handler.refusal)
    if handler.refusal:
        raise handler.refusal
