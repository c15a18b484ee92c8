from datetime import timedelta

import pytest

from greenroom.platform.core.shapes import Page
from greenroom.platform.errors import Forbidden
from greenroom.platform.identity import keys
from greenroom.platform.identity.key_management import list_keys
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.command import wait_until

DASHBOARD = {"type": "builtin", "name": "platform_dashboard"}


def test_a_platform_function_checks_its_caller_with_no_front_end(platform):
    with pytest.raises(Forbidden, match="admin scope"):
        platform.run(list_keys(platform.actor(platform.key("release").token), Page()))


def test_a_key_is_stored_hashed_and_ends_when_revoked_or_expired(platform, monkeypatch):
    soon = (now() + timedelta(days=1)).isoformat()
    revoked, expiring = platform.key("user"), platform.key("user", expires_at=soon)
    assert revoked.token not in f"{platform.sql(tables.keys.select())}{platform.get('/keys')}"
    platform.delete(f"/keys/{revoked.get('/me')['key_id']}")
    revoked.get("/me", status=401)
    expiring.get("/me")
    monkeypatch.setattr(keys, "now", lambda: now() + timedelta(days=2))
    assert "expired" in expiring.get("/me", status=401)["detail"]
    past = {"name": "k", "scopes": ["user"], "expires_at": "2001-01-01"}
    assert "in the past" in platform.post("/keys", past, status=422)["detail"]


def test_a_revoked_key_reaches_another_replica(platform, start):
    user = platform.key("user")
    with start(token=user.token) as replica:
        platform.delete(f"/keys/{replica.get('/me')['key_id']}")
        wait_until(lambda: replica.request("GET", "/me").status_code == 401)


def test_only_a_release_key_changes_production(platform):
    user, release = platform.key("user"), platform.key("release")
    user.staged("a")
    platform.record_test_run("a")
    user.deploy("a", "prod", status=403)
    bundle = release.deploy("a", "prod")["bundle"]
    user.deploy("a", "prod", bundle=bundle, status=403)
    user.post("/agents/a/stop", {"env": "prod"}, status=403)
    user.post("/agents/a/stop", {"env": "stage"})
    assert release.post("/agents/a/stop", {"env": "prod"})["bundle"] == bundle
    assert platform.get("/deployments") == []


def test_a_narrowed_key_sees_and_touches_only_its_agents(platform):
    for slug in ("mine", "theirs"):
        platform.staged(slug)
        platform.record_test_run(slug)
        platform.chat(slug, "Hello")
    key = platform.key("release", agents=["mine"])
    assert key.get("/overview")["last_24_hours"]["requests"] == 1
    for path in ("/agents", "/deployments", "/tests", "/runs", "/usage", "/export"):
        assert "mine" in str(key.get(path))
        assert "theirs" not in str(key.get(path))
    for kind in ("tests", "runs"):
        key.get(f"/{kind}/{platform.get(f'/{kind}?agent=theirs')[0]['id']}", status=403)
    key.post("/agents", {"name": "new"}, status=403)
    key.post("/apply", {"agents": [{"name": "theirs"}]}, status=403)
    key.get("/export?agent=theirs", status=403)


def test_a_sub_agent_is_no_way_around_a_narrowed_key(platform):
    platform.agent("theirs")
    bundle = platform.staged("mine", sub_agents=["theirs"])["bundle"]
    platform.promote("mine")
    key = platform.key("release", agents=["mine"])
    for env in ("stage", "prod"):
        assert "theirs" in key.deploy("mine", env, status=403)["detail"]
        key.deploy("mine", env, bundle=bundle, status=403)
    platform.key("release", agents=["mine", "theirs"]).deploy("mine", "prod")


def test_only_an_admin_deploys_a_bundle_with_the_dashboard(platform):
    platform.agent("watcher", tools=[DASHBOARD])
    platform.agent("front", sub_agents=["watcher"])
    bundle = platform.promote("front")["bundle"]
    release = platform.key("release")
    for env in ("stage", "prod"):
        assert "platform_dashboard" in release.deploy("front", env, status=403)["detail"]
        release.deploy("front", env, bundle=bundle, status=403)


def test_only_an_admin_sets_a_team(platform):
    release = platform.key("release")
    release.post("/agents", {"name": "a", "team": "legal"}, status=403)
    platform.post("/agents", {"name": "a", "team": "legal"})
    release.patch("/agents/a", {"team": None}, status=403)
    release.post("/apply", {"agents": [{"name": "a", "team": "sales"}]}, status=403)
    release.post("/apply", {"agents": [{"name": "a", "owner": "ana"}]})
    assert release.patch("/agents/a", {"instructions": "x"})["team"] == "legal"


def test_agents_do_not_narrow_an_admin_key(platform):
    made = platform.post("/keys", {"name": "k", "scopes": ["invoke", "admin"], "agents": ["a"]})
    assert "every agent" in made["warnings"][0]
    platform.with_token(made["key"]).agent("b")


def test_others_than_an_admin_read_only_the_catalogs_names(platform):
    platform.post("/catalog/llm", {"name": "main", "api_key": "k", "model_name": "m"})
    platform.post("/catalog/mcps", {"name": "crm", "url": "https://crm.example.com"})
    platform.post("/catalog/plugins", {"name": "jira"})
    platform.post("/catalog/skills", {"name": "a/b", "content": "Text."})
    assert platform.key("release").get("/catalog") == {
        "llm_connections": [{"name": "main"}],
        "skills": [{"name": "a/b"}],
        "mcp_servers": [{"name": "crm"}],
        "plugins": [{"name": "jira"}],
    }
    platform.delete("/catalog/skills/a%2Fb")
    platform.delete("/catalog/skills/a%2Fb", status=404)


def test_the_audit_log_says_who_changed_what_and_omits_what_was_refused(platform):
    ana = platform.key("user", name="ana")
    ana.staged("a")
    ana.deploy("a", "prod", status=403)
    assert [(e["actor"], e["action"]) for e in platform.get("/audit")] == [
        ("ana", "agent.deploy"),
        ("ana", "agent.create"),
        ("admin", "key.create"),
    ]
    assert len(platform.get("/audit?target=a&action=agent.create")) == 1
