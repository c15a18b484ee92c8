"""A shop's agent in production, on a model that follows the words of a message."""

import json
import re

from tests.support.end_users import complete
from tests.support.evals import verdict
from tests.support.model_turns import Call, Turn, say

POLITE = {"name": "polite", "expect_contains": "please"}


def obeying(seen):
    """`lookup(order=17)` in the last message or the instructions makes that call.

    The answer is the instructions' first line, with each result. A judge wants "please".
    """
    if seen.system.startswith("You are the judge"):
        return verdict("please" in json.loads(seen.last.partition("Record:\n")[2])["answer"])
    asked = max(at for at, (role, _) in enumerate(seen.entries) if role == "user")
    results = [text for role, text in seen.entries[asked:] if role == "tool"]
    wanted = re.findall(r"(\w+)\((.*?)\)", f"{seen.entries[asked][1]} {seen.system}")
    calls = [
        Call(name, dict(pair.split("=") for pair in arguments.split(",") if pair))
        for name, arguments in wanted
        if name in seen.tools
    ]
    if calls and not results:
        return Turn(calls=calls)
    return say(" ".join([seen.system.partition("\n")[0], *results]))


def shop_spec(shop, **spec):
    order = {"type": "object", "properties": {"order": {"type": "string"}}}
    shop.routes["/lookup"] = lambda request: f"Order {request.query['order']} is late."
    tools = [
        {"name": "lookup", "url": f"{shop.url}/lookup", "parameters": order},
        {"name": "refund", "method": "POST", "url": f"{shop.url}/refund", "parameters": order},
    ]
    return {"instructions": "Wait.", "llm": {"connection": "main"}, "tools": tools} | spec


def in_production(platform, model_server, spec, slug="desk", **connection):
    """Creates the agent, unless `spec` is None, and has production run it and keep its text."""
    platform.connect(model_server, **connection)
    model_server.respond(obeying)
    if spec:
        platform.agent(slug, **spec)
    platform.promote(slug)
    platform.put(f"/agents/{slug}/text", {"keep": True})


def asked(api, *messages, slug="desk", **fields):
    """The id of a new run. A message that is only text is the user's."""
    said = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages]
    return complete(api, slug, "prod", messages=said, **fields).json()["id"]


def on_traffic(api, count=50, slug="desk", *, status=200, **order):
    body = {"conversations": count, **order}
    return api.post(f"/agents/{slug}/test/traffic", body, status=status)
