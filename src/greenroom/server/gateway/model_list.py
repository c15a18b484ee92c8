"""`v1/models`: the agents that a key may call, as OpenAI's or Anthropic's client lists models."""

from datetime import datetime
from typing import Any

from greenroom.agents.problems import Problem
from greenroom.platform.errors import Malformed
from greenroom.platform.runs.live import live_agent, live_agents
from greenroom.server.gateway.exchange import Exchange, Route, is_anthropics

_PAGING = ("limit", "after_id", "before_id")


async def list_models(exchange: Exchange) -> None:
    if exchange.slug:
        agents = {exchange.slug: (await exchange.live()).deployed_at}
    else:
        agents = await live_agents(exchange.actor, exchange.env)
    slugs, more = _page(sorted(agents), exchange)
    listed = {"object": "list", "data": [_model(exchange, slug, agents[slug]) for slug in slugs]}
    if more or is_anthropics(exchange.request):
        ends = {"first_id": min(slugs, default=None), "last_id": max(slugs, default=None)}
        await exchange.response.json(listed | ends | {"has_more": more})
    else:
        await exchange.response.json(listed)


async def get_model(exchange: Exchange) -> None:
    """Describes one agent as a model. At an agent's own address, any name means that agent."""
    live = await live_agent(exchange.actor, exchange.slug or exchange.id, exchange.env)
    await exchange.response.json(_model(exchange, live.bundle.slug, live.deployed_at))


def _page(slugs: list[str], exchange: Exchange) -> tuple[list[str], bool]:
    limit, after, before = (exchange.request.query_params.get(name, "") for name in _PAGING)
    if limit and not (limit.isdecimal() and len(limit) < 10 and int(limit)):
        raise Malformed.of(Problem("limit", "must be a number from 1."))
    slugs = [slug for slug in slugs if slug > after and (not before or slug < before)]
    size = int(limit or len(slugs))
    return slugs[-size:] if before else slugs[:size], len(slugs) > size


def _model(exchange: Exchange, slug: str, deployed_at: datetime) -> dict[str, Any]:
    if is_anthropics(exchange.request):
        facts = {"display_name": slug, "created_at": deployed_at.isoformat(), "lifecycle": "active"}
        return {"id": slug, "type": "model", **facts}
    created = int(deployed_at.timestamp())
    return {"id": slug, "object": "model", "created": created, "owned_by": "greenroom"}


ROUTES = {
    "v1/models": Route(("GET",), list_models, query=("beta", *_PAGING)),
    "v1/models/ID": Route(("GET",), get_model, query=("beta",)),
}
