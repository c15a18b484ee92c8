"""Who may call each route. A route that is missing from the table fails the first test."""

import re

from fastapi.routing import iter_route_contexts
from starlette.routing import Mount

from greenroom.platform.core.callers import SCOPES, included
from greenroom.platform.identity import guesses
from greenroom.server.app import ROOT_ROUTES
from greenroom.server.console.routing import ConsoleRoute
from greenroom.server.gateway.app import PREFIXES, ROUTES

OPEN = None
# The scopes of the keys that meet each need. Any person who has signed in meets the first three.
TAKEN = {"any": SCOPES, "person": ["admin"], "login": []}
TAKEN |= {need: [scope for scope in SCOPES if need in included(scope)] for need in SCOPES}
# A key with only `invoke` may also read and follow up a job that it caused.
LEAST_SCOPE = {
    "GET /api/health": OPEN,
    "GET /api/ready": OPEN,
    "GET /metrics": "admin",
    "GET /api/spec/schema": OPEN,
    "GET /api/openapi.json": OPEN,
    "GET /api/me": "any",
    "GET /api/agents": "view",
    "POST /api/agents": "user",
    "GET /api/agents/{slug}": "view",
    "PATCH /api/agents/{slug}": "user",
    "DELETE /api/agents/{slug}": "release",
    "PUT /api/agents/{slug}/spec": "user",
    "POST /api/agents/{slug}/rollback": "user",
    "GET /api/agents/{slug}/diff": "view",
    "GET /api/agents/{slug}/gate": "view",
    "GET /api/agents/{slug}/live-writes": "view",
    "POST /api/agents/{slug}/deploy": "user",
    "POST /api/agents/{slug}/stop": "user",
    "POST /api/agents/{slug}/tokens": "admin",  # or a key with `names_users`
    "GET /api/agents/{slug}/canary": "view",
    "GET /api/agents/{slug}/quality": "view",
    "GET /api/agents/{slug}/releases": "view",
    "POST /api/agents/{slug}/chat": "user",
    "POST /api/removals": "release",
    "GET /api/deployments": "view",
    "GET /api/catalog": "view",
    "POST /api/catalog/llm": "admin",
    "POST /api/catalog/skills": "release",
    "POST /api/catalog/mcps": "admin",
    "POST /api/catalog/plugins": "admin",
    "DELETE /api/catalog/{kind}/{name:path}": "admin",
    "POST /api/apply": "user",
    "POST /api/agents/{slug}/test/traffic": "user",
    "POST /api/runs/{id}/case": "user",
    "POST /api/runs/{id}/case/draft": "view",
    "GET /api/export": "view",
    "POST /api/files": "user",
    "POST /api/files/missing": "user",
    "POST /api/files/download": "view",
    "GET /api/keys": "person",
    "POST /api/keys": "person",
    "DELETE /api/keys/{id:path}": "person",
    "GET /api/login": OPEN,
    "POST /api/login": OPEN,  # It takes a one-time code.
    "POST /api/logout": "login",
    "GET /api/people": "admin",
    "POST /api/people": "admin",
    "GET /api/people/{name}": "admin",
    "PUT /api/people/{name}/account": "admin",
    "POST /api/people/{name}/offboard": "admin",
    "POST /api/people/{name}/restore": "admin",
    "GET /api/teams": "admin",
    "GET /api/roles": "admin",
    "POST /api/roles": "admin",
    "POST /api/roles/revoke": "admin",
    "GET /api/secrets": "admin",
    "PUT /api/secrets": "admin",
    "DELETE /api/secrets/{name}": "admin",
    "GET /api/settings": "admin",
    "PUT /api/settings": "admin",
    "PUT /api/agents/{slug}/text": "admin",
    "POST /api/erasures": "admin",
    "GET /api/governance": "admin",
    "PUT /api/governance": "admin",
    "GET /api/budgets": "admin",
    "POST /api/budgets": "admin",
    "DELETE /api/budgets/{id}": "admin",
    "GET /api/rate-limits": "admin",
    "POST /api/rate-limits": "admin",
    "DELETE /api/rate-limits/{id}": "admin",
    "GET /api/memory": "admin",
    "DELETE /api/memory": "admin",
    "DELETE /api/memory/{id}": "admin",
    "GET /api/overview": "view",
    "GET /api/usage": "view",
    "GET /api/runs": "view",
    "GET /api/runs/{id}": "view",
    "GET /api/tests": "view",
    "GET /api/tests/{id}": "view",
    "GET /api/tests/{id}/cases": "view",
    "POST /api/agents/{slug}/test": "user",
    "GET /api/tests/{id}/events": "view",
    "POST /api/tests/{id}/cancel": "user",
    "POST /api/agents/{slug}/ship": "release",
    "POST /api/agents/{slug}/job": "user",
    "GET /api/jobs": "view",
    "GET /api/jobs/{id}": "view",
    "GET /api/jobs/{id}/events": "view",
    "POST /api/jobs/{id}/cancel": "user",
    "GET /api/jobs/{id}/log": "view",
    "POST /api/jobs/{id}/messages": "user",
    "GET /api/approvals": "any",
    "POST /api/approvals/{id}": "approve",
    "GET /api/promotions": "any",
    "GET /api/promotions/{id}": "any",
    "POST /api/promotions/{id}": "approve",
    "GET /api/promotion-rules": "admin",
    "PUT /api/promotion-rules": "admin",
    "GET /api/triggers": "view",
    "POST /api/agents/{slug}/triggers/{name}/fire": "user",
    "POST /hooks/{slug}/{name}": OPEN,  # It takes a signature.
    "POST /hooks-stage/{slug}/{name}": OPEN,
    "GET /api/audit": "admin",
    "POST /mcp": "view",
    **{
        f"{method} {base}/v1/{path}": "invoke"
        for base in ("", "/gw/{slug}", "/gw-stage/{slug}")
        for method, path in [
            ("GET", "models"),
            ("GET", "models/ID"),
            ("POST", "chat/completions"),
            ("POST", "responses"),
            ("POST", "responses/input_tokens"),
            ("GET", "responses/ID"),
            ("DELETE", "responses/ID"),
            ("POST", "responses/ID/cancel"),
            ("POST", "messages"),
            ("POST", "messages/count_tokens"),
        ]
    },
    **{
        f"{method} /{prefix}/{{slug}}/{path}": "invoke"
        for prefix in ("gw", "gw-stage")
        for method, path in [
            ("POST", "agui"),
            ("POST", "a2a"),
            ("GET", ".well-known/agent-card.json"),
            ("GET", ".well-known/agent.json"),
            ("POST", "mcp"),
            ("POST", "feedback"),
        ]
    },
}

# Enough to get past the check of the body, to the check of the key's agents.
BODIES = {"job": {"task": "Fix it."}, "rollback": {"version": 1}, "chat": {"message": "Hello"}}
BODIES |= {"tokens": {"user": "customer-17"}, "traffic": {"conversations": 1}}
BODIES |= {"messages": {"message": "Hello"}, "{id}": {"decision": "deny"}}


def send(client, route):
    method, path = route.split()
    body = BODIES.get(path.rpartition("/")[2], {}) if method in ("POST", "PUT", "PATCH") else None
    url = client.url + re.sub(r"\{.*?\}", "absent", path)
    return client.http.request(method, url, json=body, headers=client.headers).status_code


def test_the_table_holds_every_route(platform):
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(platform.server.app.routes)
        for method in route.methods or ()
        # tests/console/test_access.py walks the console's routes, which take a session.
        if method != "HEAD" and not isinstance(route.original_route, ConsoleRoute | Mount)
    }
    tables = {"": ROOT_ROUTES} | {f"/{prefix}/{{slug}}": ROUTES for prefix in PREFIXES}
    for root, table in tables.items():
        routes |= {f"{method} {root}/{path}" for path in table for method in table[path].methods}
    assert routes == LEAST_SCOPE.keys()


def test_each_route_takes_its_scope_and_those_above_and_nothing_else(platform, monkeypatch):
    monkeypatch.setattr(guesses, "WRONG", guesses.WRONG._replace(burst=1000))
    callers = {"no key": platform.with_token(None), "a wrong key": platform.with_token("gr_wrong")}
    callers |= {scope: platform.key(scope) for scope in SCOPES}
    for route, least in LEAST_SCOPE.items():
        for name, client in callers.items():
            status = send(client, route)
            if least is OPEN or name in TAKEN[least]:
                assert status not in (401, 403) and status < 500, (route, name)
            else:
                assert status == (403 if name in SCOPES else 401), (route, name)


def test_each_route_of_an_agent_refuses_a_key_that_is_limited_to_others(platform):
    narrowed = platform.key("release", agents=["another"])
    for route, least in LEAST_SCOPE.items():
        if "{slug}" in route and least is not OPEN:
            assert send(narrowed, route) == 403, route
