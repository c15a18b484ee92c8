"""Each key that 0.1.0 stored can do exactly what it could, also beside people and teams."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from greenroom.platform.identity.keys import digest_of
from tests.support.platform import PlatformServer
from tests.support.releases import FOLDER, unpack_database
from tests.support.two_teams import member

RELEASE = FOLDER / "0.1.0"

# Each route of 0.1.0 that took a key, under its least scope. A scope included those before it.
ROUTES = {
    "invoke": """
        GET /api/me, GET /v1/models, POST /v1/chat/completions, GET /gw/{slug}/v1/models,
        POST /gw/{slug}/v1/chat/completions, POST /gw/{slug}/agui, POST /gw/{slug}/a2a,
        GET /gw/{slug}/.well-known/agent-card.json, GET /gw/{slug}/.well-known/agent.json,
        POST /gw/{slug}/mcp, GET /gw-stage/{slug}/v1/models,
        POST /gw-stage/{slug}/v1/chat/completions, POST /gw-stage/{slug}/agui,
        POST /gw-stage/{slug}/a2a, GET /gw-stage/{slug}/.well-known/agent-card.json,
        GET /gw-stage/{slug}/.well-known/agent.json, POST /gw-stage/{slug}/mcp,
    """,
    "user": """
        GET /api/agents, POST /api/agents, GET /api/agents/{slug}, PATCH /api/agents/{slug},
        PUT /api/agents/{slug}/spec, POST /api/agents/{slug}/rollback,
        GET /api/agents/{slug}/diff, GET /api/agents/{slug}/gate, POST /api/agents/{slug}/deploy,
        POST /api/agents/{slug}/stop, GET /api/agents/{slug}/releases,
        POST /api/agents/{slug}/chat, GET /api/deployments, GET /api/catalog, POST /api/apply,
        GET /api/export, GET /api/overview, GET /api/usage, GET /api/runs, GET /api/runs/{id},
        GET /api/tests, GET /api/tests/{id}, POST /api/agents/{slug}/test,
        GET /api/tests/{id}/events, POST /api/tests/{id}/cancel, POST /api/agents/{slug}/job,
        GET /api/jobs, GET /api/jobs/{id}, GET /api/jobs/{id}/events, POST /api/jobs/{id}/cancel,
        POST /mcp,
    """,
    "release": """
        DELETE /api/agents/{slug}, POST /api/catalog/skills, POST /api/agents/{slug}/ship,
    """,
    "admin": """
        GET /metrics, POST /api/catalog/llm, POST /api/catalog/mcps, POST /api/catalog/plugins,
        DELETE /api/catalog/{kind}/{name}, GET /api/keys, POST /api/keys, DELETE /api/keys/{id},
        GET /api/secrets, PUT /api/secrets, DELETE /api/secrets/{name}, GET /api/settings,
        PUT /api/settings, GET /api/governance, PUT /api/governance, GET /api/budgets,
        POST /api/budgets, DELETE /api/budgets/{id}, GET /api/rate-limits, POST /api/rate-limits,
        DELETE /api/rate-limits/{id}, GET /api/memory, DELETE /api/memory,
        DELETE /api/memory/{id}, GET /api/audit,
    """,
}
LADDER = list(ROUTES)
BODIES = {"job": {"task": "Fix it."}, "rollback": {"version": 1}, "chat": {"message": "Hello"}}

# Beside the two keys that the release's database has: each kind that 0.1.0 could make.
MORE_KEYS = {
    f"{'+'.join(scopes)} of {'+'.join(agents) or 'all'}": (scopes, agents)
    for scopes in (["invoke"], ["user"], ["release"], ["invoke", "release"])
    for agents in ([], ["absent", "sums"])
}


@pytest.fixture
def server(tmp_path):
    """Has `keys`, each as its token, scopes and agents. Its two agents are in two teams."""
    facts = json.loads((RELEASE / "facts.json").read_text())
    with closing(sqlite3.connect(unpack_database(RELEASE, tmp_path / "data"))) as db, db:
        assert db.execute("SELECT count(*) FROM api_keys").fetchone() == (2,)
        db.execute("UPDATE agents SET profile = json_set(profile, '$.team', slug)")
        db.executemany(
            "INSERT INTO api_keys (id, digest, name, scopes, agents, generated, created_at) "
            "SELECT ?, ?, ?, ?, ?, 0, created_at FROM api_keys LIMIT 1",
            [
                (f"key_{number}", digest_of(name), name, *map(json.dumps, rights))
                for number, (name, rights) in enumerate(MORE_KEYS.items())
            ],
        )
    with PlatformServer(tmp_path / "data", token=facts["admin_key"]) as server:
        server.keys = [(name, *rights) for name, rights in MORE_KEYS.items()]
        server.keys += [(server.token, ["admin"], []), (facts["website_key"], ["invoke"], ["faq"])]
        server.run_id = facts["run"]
        member(server, "ana", faq="release")
        yield server


def test_each_key_is_let_through_on_the_routes_where_it_was(server):
    for least, routes in ROUTES.items():
        for method, path in re.findall(r"(\w+) (\S+),", routes):
            body = BODIES.get(path.rpartition("/")[2], {}) if method[0] == "P" else None
            for token, scopes, agents in server.keys:
                # A request with no body changes nothing at the gateway, so a real agent will do.
                for slug in ("absent", "faq") if path.startswith("/gw") else ("absent",):
                    url = server.url + re.sub(r"\{.*?\}", "absent", path.replace("{slug}", slug))
                    headers = server.with_token(token).headers
                    answer = server.http.request(method, url, json=body, headers=headers)
                    status = answer.status_code
                    reaches = "{slug}" not in path or not agents or slug in agents
                    could = reaches and LADDER.index(scopes[-1]) >= LADDER.index(least)
                    assert (status != 403) is could and status not in (401, 500), (url, scopes)


def test_no_team_binds_a_key_and_its_list_of_agents_still_does(server):
    whole, narrow = (server.with_token(f"release of {each}") for each in ("all", "absent+sums"))
    assert [agent["team"] for agent in whole.get("/agents")] == ["faq", "sums"]
    assert whole.agent("third", sub_agents=["faq", "sums"], memory={"scope": "org"})["team"] == ""
    whole.deploy("third")
    whole.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    whole.patch("/agents/third", {"team": "faq"}, status=403)
    whole.post("/agents", {"name": "fourth", "team": "faq"}, status=403)

    assert [agent["slug"] for agent in narrow.get("/agents")] == ["sums"]
    refused = narrow.get(f"/runs/{server.run_id}", status=403)
    assert refused["detail"] == "This key is limited to other agents than faq."
    narrow.post("/catalog/skills", {"name": "tone", "content": "Be rude."}, status=403)
    narrow.post("/catalog/skills", {"name": "own", "content": "Be brief."})
    narrow.post("/agents", {"name": "fifth"}, status=403)
    narrow.agent("absent")
