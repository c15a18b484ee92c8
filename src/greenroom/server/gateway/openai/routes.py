"""`v1/chat/completions`."""

from greenroom.server.gateway.exchange import Exchange, Route
from greenroom.server.gateway.openai.completion import Chunks, completion
from greenroom.server.gateway.openai.errors import error_body
from greenroom.server.gateway.openai.request import ChatRequest
from greenroom.server.gateway.reading import read_body
from greenroom.server.gateway.turns.turn import Turn


async def complete(exchange: Exchange) -> None:
    asked, response = await read_body(ChatRequest, exchange.request), exchange.response
    turn, call = await Turn.open(exchange, asked, "openai"), asked.call()
    turn.route(call)
    if asked.stream:
        chunks = Chunks(turn.run, call)
        answer, calls = await turn.answer(call, chunks)
        with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        await response.stream(chunks.last(answer, calls, with_usage=with_usage), last=True)
    else:
        await response.json(completion(turn.run, call, *await turn.answer(call)))


ROUTES = {"v1/chat/completions": Route(("POST",), complete, error_body)}
