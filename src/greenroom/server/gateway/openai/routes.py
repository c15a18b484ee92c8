"""`v1/chat/completions` and `v1/models`."""

from dataclasses import replace

from greenroom.agents.problems import Problem
from greenroom.platform.errors import Malformed, OverBudget, Refusal, TooLong
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.hidden_turns import hand_over, restored
from greenroom.platform.runs.live import live_agent, live_agents
from greenroom.runtime.events import Notice
from greenroom.server.disconnects import for_client
from greenroom.server.gateway.exchange import Exchange, Route
from greenroom.server.gateway.openai.completion import Chunks, completion
from greenroom.server.gateway.openai.request import ChatRequest
from greenroom.server.gateway.reading import read_body
from greenroom.server.gateway.relay import relay

# By status: OpenAI's `type` and `code`.
_ERRORS = {
    401: ("authentication_error", "invalid_api_key"),
    403: ("permission_error", None),
    404: ("invalid_request_error", "model_not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
    500: ("server_error", None),
    502: ("server_error", "agent_failed"),
    503: ("server_error", "unavailable"),
}


async def complete(exchange: Exchange) -> None:
    actor, response = exchange.actor, exchange.response
    asked = read_body(ChatRequest, await exchange.request.body())
    if not (slug := exchange.slug or asked.model):
        raise Malformed.of(Problem("model", "must be an agent's slug. /v1/models lists them."))
    live = await live_agent(actor, slug, exchange.env)
    call = asked.call()
    call = replace(call, messages=await restored(actor, live, call.messages))
    run = MeteredRun(actor, live, "openai")
    response.add_headers({"x-request-id": run.id})
    if ignored := ", ".join(asked.ignored(live, call)):
        response.add_headers({"x-greenroom-ignored": ignored})
        run.trace.see(Notice(f"The agent runs as it was tested, so it ignores: {ignored}."))
    if asked.stream:
        chunks = Chunks(run, call)
        answer = await relay(exchange, run, call, chunks.of)
        calls = await hand_over(actor, live, answer)
        with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        await response.stream(chunks.last(answer, calls, with_usage=with_usage), last=True)
    else:
        answer = await for_client(exchange.request, run.run(call))
        await response.json(completion(run, call, answer, await hand_over(actor, live, answer)))


async def list_models(exchange: Exchange) -> None:
    if exchange.slug:
        agents = {exchange.slug: (await exchange.live()).deployed_at}
    else:
        agents = await live_agents(exchange.actor, exchange.env)
    models = [
        {"id": slug, "object": "model", "created": int(time.timestamp()), "owned_by": "greenroom"}
        for slug, time in agents.items()
    ]
    await exchange.response.json({"object": "list", "data": models})


def error_body(refusal: Refusal) -> object:
    kind, code = _ERRORS.get(refusal.status, ("invalid_request_error", None))
    if isinstance(refusal, TooLong):
        code = "context_length_exceeded"  # on which coding clients compact
    elif isinstance(refusal, OverBudget):
        code = "insufficient_quota"  # on which they stop trying
    param = refusal.errors[0].path if refusal.errors else None
    return {"error": {"message": str(refusal), "type": kind, "param": param or None, "code": code}}


ROUTES = {
    "v1/chat/completions": Route(("POST",), complete, error_body),
    "v1/models": Route(("GET",), list_models, error_body),
}
