"""Deleting agents, one by one or as what a set has lost, and what a later agent gets of them."""

from datetime import timedelta

import pytest

from greenroom.agents.file_store import reference_to
from greenroom.agents.spec.dataset import write_rows
from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.runs import deleted_runs
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.canaries import in_production, rate, with_canary
from tests.support.files import upload
from tests.support.gateway import ask
from tests.support.model_server import call
from tests.support.traffic import on_traffic

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


def slugs(api):
    return [agent["slug"] for agent in api.get("/agents")]


def apply(api, *agents, query="prune=web", status=200):
    """An agent is its slug, or its whole entry. Returns the slugs that went, or the refusal."""
    entries = [each if isinstance(each, dict) else {"name": each} for each in agents]
    answer = api.post(f"/apply?{query}", {"agents": entries}, status=status)
    return [each["slug"] for each in answer["removed"]] if status == 200 else answer["detail"]


def lead(name, *sub_agents):
    return {"name": name, "spec": {"sub_agents": sub_agents}}


def test_each_table_that_names_an_agent_is_provided_for():
    by_agent_id = {"runs", "run_shares", "run_totals"}
    with_their_job = {"approvals", "outbox"}
    naming = [table for table in tables.metadata.tables.values() if "agent" in table.c]
    cascading = [t for t in naming if any(k.ondelete == "CASCADE" for k in t.c.agent.foreign_keys)]
    assert {t.name for t in naming if t not in cascading} == by_agent_id | with_their_job


@on_sqlite
def test_keys_and_tokens_lose_a_deleted_agent(platform):
    for slug in ("desk", "faq"):
        platform.staged(slug)
    only, both = (platform.key("release", agents=names) for names in (["desk"], ["desk", "faq"]))
    everything = platform.key("user")

    def token():
        return platform.post("/agents/desk/tokens", {"user": "ana", "env": "stage"})["token"]

    old_token = platform.with_token(token())
    run = only.chat("desk", "Hi")["run"]
    [warning] = both.delete("/agents/desk")["warnings"]
    assert warning == "A key was limited to desk, and now reaches no agent."
    platform.staged("desk")

    assert (slugs(only), slugs(both), slugs(everything)) == ([], ["faq"], ["desk", "faq"])
    only.post("/agents/desk/ship", status=403)
    only.get(f"/runs/{run}", status=404)
    only.post("/agents", {"name": "other"}, status=403)
    assert only.get("/me")["agents"] == ["desk (deleted)"]
    assert [key["agents"] for key in platform.get("/keys")][1:] == [["desk (deleted)"], ["faq"], []]
    assert "was deleted" in old_token.get("/me", status=401)["detail"]
    assert ask(platform.with_token(token()).openai("desk")).choices


def test_the_next_agent_has_runs_signals_and_memory_of_its_own(platform, model_server):
    for _ in range(2):
        in_production(platform, model_server, memory={})
        platform.put("/agents/faq/text", {"keep": True})
        model_server.script(call("memory__recall", query="tea"))
        model_server.script(call("memory__remember", content="tea"))
        rate(platform, run := platform.chat("faq", "Hi", "prod")["run"], 1)

        assert model_server.requests[-1].results[-1] == "Remembered."
        assert "- tea" not in model_server.requests[-2].results
        assert [each["id"] for each in platform.get("/runs?agent=faq")] == [run]
        assert platform.get("/agents/faq/quality")["feedback"]["passed"] == 1
        assert " of 1 " in on_traffic(platform, 5, "faq")["summary"]
        platform.delete("/agents/faq")
    assert [(row["group"], row["requests"]) for row in platform.get("/usage?env=prod")] == [
        ("faq", 2)
    ]


@on_sqlite
def test_the_next_agent_does_not_get_the_files_that_a_lead_has_of_the_last(platform):
    upload(platform, rows := write_rows([{"name": "a", "input": "Hi", "expect_contains": "Hi"}]))
    platform.agent("aide", tests=[{"name": "rows", "file": (ref := reference_to(rows))}])
    platform.staged("boss", sub_agents=["aide"])
    platform.patch("/agents/boss", {"sub_agents": []})
    platform.delete("/agents/aide")
    platform.agent("aide")
    key = platform.key("user", agents=["boss", "aide"])
    assert key.post("/files/missing", {"refs": [ref]})["missing"] == [ref]


@on_sqlite
def test_a_lead_gets_the_next_agent_although_its_hash_is_the_same(platform, model_server):
    platform.connect(model_server)
    llm = {"connection": "main"}
    platform.agent("aide", llm=llm)
    platform.agent("boss", llm=llm, sub_agents=["aide"])
    first = platform.promote("boss")["bundle"]
    platform.patch("/agents/boss", {"sub_agents": []})
    platform.delete("/agents/aide")
    model_server.script("Warm.")
    platform.chat("boss", "Hi", "prod")
    platform.agent("aide", llm=llm)
    platform.post("/agents/boss/rollback", {"version": 1})
    assert platform.deploy("boss")["bundle"] == first
    for env in ("stage", "prod"):
        model_server.script(call("ask_aide", message="Hi"), "Hello.", "Done.")
        run = platform.get(f"/runs/{platform.chat('boss', 'Ask', env)['run']}")
        assert [share["agent"] for share in run["shares"]] == ["aide", "boss"]


def test_retention_clears_the_runs_that_a_deletion_leaves(platform, monkeypatch):
    monkeypatch.setattr(deleted_runs, "AT_ONCE", 2)
    platform.staged("faq")
    for _ in range(5):
        platform.chat("faq", "Zebra")
    assert len(platform.get("/runs?text=zebra")) == 5
    platform.sql(tables.runs.update().values(started_at=now()))
    platform.delete("/agents/faq")
    platform.staged("faq")
    new = platform.chat("faq", "Zebra")["run"]
    assert len(platform.get("/runs?text=zebra")) == 4
    assert len(platform.key("user", agents=["faq"]).get("/runs?text=zebra")) == 1

    platform.sql(tables.deleted_agents.update().values(deleted_at=now() - timedelta(minutes=2)))
    assert platform.run(sweep(platform.core.database)) == {"run_traces": 3}
    assert [run["id"] for run in platform.get("/runs?text=zebra")] == [new]
    assert len(platform.get("/runs")) == 6


@on_sqlite
def test_a_caller_that_wants_to_be_asked_deletes_only_what_it_was_told_of(platform, model_server):
    def remove(digest, status):
        body, headers = {"agents": ["idle", "faq"]}, {"X-Confirm": digest}
        return platform.post("/removals", body, headers=headers, status=status)

    platform.agent("idle")
    in_production(platform, model_server)
    first = remove("ask", 409)
    assert first["warnings"] == ["Production runs 'faq' v1. Deleting it ends that at once."]
    with_canary(platform)
    second = remove(first["confirm"], 409)
    assert "with a canary of v2" in second["detail"]
    assert slugs(platform) == ["faq", "idle"]

    removed = remove(second["confirm"], 200)["removed"]
    assert [(each["slug"], each["in_production"]) for each in removed] == [
        ("idle", False),
        ("faq", True),
    ]
    assert slugs(platform) == []


def test_pruning_deletes_only_what_its_set_has_lost(platform):
    platform.agent("by-hand")
    apply(platform, "plain", query="")
    apply(platform, "elsewhere", query="prune=other")
    assert apply(platform, "a", "b", lead("boss", "aide"), "aide") == []
    apply(platform, "b", query="")  # It stays in its set.

    assert "is a subagent of boss" in apply(platform, "a", lead("boss", "aide"), status=409)
    assert apply(platform, "a", query="prune=web&dry_run=1") == ["aide", "b", "boss"]
    assert len(slugs(platform)) == 7
    assert apply(platform, "a") == ["aide", "b", "boss"]
    platform.agent("b")
    assert apply(platform, "a") == []
    assert slugs(platform) == ["a", "b", "by-hand", "elsewhere", "plain"]


def test_pruning_production_takes_force_and_is_all_or_nothing(platform):
    apply(platform, "live", "idle", "kept")
    platform.promote("live")

    assert "--force" in apply(platform, "kept", "new", status=409)
    tried = platform.post("/apply?prune=web&dry_run=1", {"agents": [{"name": "kept"}]})
    assert [each["in_production"] for each in tried["removed"]] == [False, True]
    assert "--force" in tried["warnings"][-1]
    assert "would empty the set" in apply(platform, query="prune=web&force=1", status=422)
    for query in ("force=1", "prune=", "prune=a/b"):
        apply(platform, "kept", query=query, status=422)
    assert slugs(platform) == ["idle", "kept", "live"]

    assert apply(platform, "kept", query="prune=web&force=1") == ["idle", "live"]


@on_sqlite
def test_an_agent_moves_to_the_set_that_saved_it_last(platform):
    apply(platform, "a", "b")
    moved = platform.post("/apply?prune=other", {"agents": [{"name": "b"}, {"name": "c"}]})
    assert moved["warnings"] == ["b: It moves from the set 'web' to 'other'."]
    assert apply(platform, "a") == []
    assert apply(platform, "c", query="prune=other") == ["b"]


@on_sqlite
def test_a_set_with_a_bad_name_is_refused_in_plain_words(platform):
    said = platform.post("/apply?prune=my set", {"agents": []}, status=422)["detail"]
    assert said.startswith("prune: 'my set' is not allowed") and not said.endswith("..")


@on_sqlite
def test_pruning_takes_the_right_to_delete(platform):
    user = platform.key("user")
    apply(platform, "a", "b")
    assert apply(user, "a", "b") == []
    assert "release" in apply(user, "a", status=403)
    assert "release" in apply(user, "a", "b", "c", status=403)
    assert apply(platform.key("release", agents=["a"]), "a") == []
    assert slugs(platform) == ["a", "b"]


def test_each_team_has_its_own_set_of_a_name(platform):
    def of(team, *names):
        return [{"name": name, "team": team} for name in names]

    red = platform.key("release", team="red")
    apply(platform, *of("blue", "b1", "b2", "b3"))
    platform.promote("b1")
    assert apply(red, "r1", "r2", "r3", "r4") == []
    answer = red.post("/apply?prune=web", {"agents": of("red", "r1", "r2", "r3")})
    assert [each["slug"] for each in answer["removed"]] == ["r4"] and answer["warnings"] == []

    platform.patch("/agents/r3", {"team": "blue"})
    assert apply(platform, *of("red", "r1")) == ["r2"]  # also for a key that reaches both
    assert apply(platform, *of("blue", "b1", "b2")) == ["b3"]

    apply(platform, *of("red", "x"), *of("green", "y"), query="prune=both")
    assert apply(red, "x", query="prune=both&dry_run=1") == []
    assert apply(platform, "x", query="prune=both") == ["y"]
    assert slugs(platform) == ["b1", "b2", "r1", "r3", "x"]
