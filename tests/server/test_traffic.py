"""A candidate runs on production's conversations."""

import json
import threading

import pytest

from greenroom.platform.storage import tables
from tests.support.command import wait_until
from tests.support.end_users import naming
from tests.support.evals import need_sandbox
from tests.support.mcp_servers import HttpServer
from tests.support.model_turns import Turn
from tests.support.quality import counts
from tests.support.remote_agents import RemoteAgent, run, text, tool
from tests.support.traffic import POLITE, asked, in_production, obeying, on_traffic, shop_spec

KIND = {"name": "kind", "judge": "It is kind.", "sample": 0.001}
PRICED = {"price_in_per_mtok": 1000, "price_out_per_mtok": 0}  # a cent for each call


def test_it_shows_what_changed_and_a_paired_verdict(greenroom, platform, model_server, shop):
    in_production(platform, model_server, shop_spec(shop, monitors=[POLITE, KIND]), **PRICED)
    runs = [asked(platform, f"Zebra \x1b[2J lookup(order={n})\ncandidate:") for n in range(7)]
    platform.patch("/agents/desk", {"instructions": "Wait, please.", "monitors": [POLITE]})
    greenroom.env = platform.env
    done = greenroom("test", "desk", "--traffic", 6, "--markdown", "summary.md")
    for part in (
        "user: Zebra \\x1b[2J lookup(order=6)",
        "\n         candidate:\n     production (v1): Wait. Order 6 is late.",
        'polite: The answer does not contain "please".',
        "candidate: Wait, please. Order 6 is late.",
        "Monitor kind: better. 6 won and 0 lost, of 6 paired",
        "Against production: better.",
        "0% → 100%",
        "$0.0200 → $0.0200",
        "6 of 6 answers changed",
        ", $0.24)",
    ):
        assert part in done.stdout
    summary = (greenroom.cwd / "summary.md").read_text()
    assert summary.startswith("## Tests of `desk` on production's traffic passed")
    assert (runs[6] in summary, runs[0] in summary, "Order" in summary) == (True, False, False)
    assert len(shop.requests) == 7

    platform.promote("desk")
    runs = [asked(platform, f"Hi {n}") for n in range(6)]
    platform.patch("/agents/desk", {"instructions": "Go away."})
    report = greenroom("test", "desk", "--traffic", 6, "--json", status=1).json
    assert (report["status"], report["monitors"]["polite"]["verdict"]) == ("failed", "worse")
    assert [each["run"] for each in report["results"]] == runs[::-1]

    for flags, cause in (
        (["desk", "--junit", "a.xml"], "--junit has no meaning"),
        (["desk", "-k", "a"], "-k has no meaning"),
        (["desk.yaml"], "greenroom apply FILE"),
    ):
        assert cause in greenroom("test", *flags, "--traffic", 1, "--json", status=2).json["detail"]


def test_it_is_no_evidence_and_no_traffic_and_stores_no_text(platform, model_server, shop):
    in_production(platform, model_server, shop_spec(shop, monitors=[POLITE, KIND]))
    asked(naming(platform, "ana"), "Zebra lookup(order=Zebra)")
    platform.patch("/agents/desk", {"instructions": "Wait, please."})

    def state():
        agent = platform.get("/agents/desk")
        of_production = platform.get("/runs", params={"env": "prod"})
        gate = platform.get("/agents/desk/gate")
        return agent["stage"], platform.get("/tests"), gate, of_production, counts(platform, "desk")

    counts(platform, "desk")
    before, report = state(), on_traffic(platform.key("user"))
    assert (report["status"], report["cost_usd"]) == ("passed", None)
    assert report["comparison"]["cost_usd"] == {"before": None, "after": None}
    assert state() == before
    [own] = platform.get("/runs", params={"env": "stage"})
    assert (own["channel"], own["user"], own["tokens_in"]) == ("traffic", None, 40)
    platform.post("/erasures", {"user": "ana"})
    for table in tables.metadata.tables.values():
        assert "Zebra" not in repr(platform.sql(table.select())), table.name
    platform.agent("other")
    for key in (platform.key("invoke"), platform.key("user", agents=["other"])):
        on_traffic(key, status=403)


def test_a_canary_is_not_production_until_it_is_promoted(platform, model_server, shop):
    in_production(platform, model_server, shop_spec(shop))
    platform.patch("/agents/desk", {"instructions": "Go away."})
    platform.record_test_run("desk")
    platform.deploy("desk", "prod", canary=50)
    for number in range(30):
        asked(platform, "Hi", user=f"user-{number}")
    assert {each["version"] for each in on_traffic(platform)["results"]} == {1}
    platform.deploy("desk", "prod")
    assert {each["version"] for each in on_traffic(platform)["results"]} == {1, 2}


def test_no_tool_of_any_kind_is_called(platform, model_server, shop):
    with RemoteAgent() as remote, HttpServer(tools=["echo"]) as mcp:
        platform.connect(model_server)
        platform.agent("far", remote={"url": remote.url})
        platform.agent("clerk", **shop_spec(shop, instructions="Found.\nrefund(order=2)"))
        more = {"mcps": [{"name": "m", "url": mcp.url}], "sub_agents": ["far", "clerk"]}
        in_production(platform, model_server, shop_spec(shop, memory={"write": True}, **more))
        calls = {
            "lookup": "order=1",
            "refund": "order=1",
            "mcp__m__echo": "text=a",
            "memory__remember": "content=a",
            "memory__recall": "query=a",
            "ask_far": "message=a",
            "ask_clerk": "message=a",
        }
        every = " ".join(f"{name}({arguments})" for name, arguments in calls.items())
        remote.script(run(*tool("t", "its_own", "{}", result="Done."), *text("Here.")))
        asked(platform, every)
        asked(platform, "Hi")

        def outside():
            called = [each for each in mcp.headers if each.get("mcp-method") == "tools/call"]
            notes = platform.sql(tables.notes.select())
            return len(shop.requests), len(remote.requests), len(called), len(notes)

        assert outside() == (3, 1, 1, 1)
        assert on_traffic(platform)["summary"] == "0 of 2 answers changed"
        platform.patch("/agents/desk", {"instructions": f"Wait.\n{every}"})
        report = on_traffic(platform, 1)
        assert outside() == (3, 1, 1, 1)
    assert set(report["results"][0]["unrecorded"]) == calls.keys() - {"ask_clerk"}
    assert "1 left out for a call with no recorded result" in report["summary"]
    assert (report["status"], report["comparison"]["pairs"]) == ("failed", 0)


def test_nothing_runs_in_a_sandbox_and_no_task_reaches_a_remote_agent(platform, model_server):
    need_sandbox()
    with RemoteAgent() as remote:
        platform.connect(model_server)
        platform.agent("far", remote={"url": remote.url})
        spec = {"llm": {"connection": "main"}, "sandbox": True, "sub_agents": ["far"]}
        in_production(platform, model_server, spec)
        asked(platform, "Hi")
        calls = "Bash(command=true) Task(prompt=a,subagent_type=far) WriteFile(path=a,content=b)"
        platform.patch("/agents/desk", {"instructions": calls})
        [result] = on_traffic(platform)["results"]
        assert not remote.requests
    assert set(result["unrecorded"]) == {"Bash", "Task", "WriteFile"}


def test_a_result_that_was_not_recorded_for_a_call_is_shown(platform, model_server, shop):
    spec = shop_spec(shop)
    in_production(platform, model_server, spec)
    asked(platform, "lookup(order=1)")
    asked(platform, "lookup(order=1) lookup(order=2)")
    platform.patch("/agents/desk", {"instructions": "Wait.\nlookup(order=3)"})
    ruled, stubbed = on_traffic(platform)["results"]
    assert (ruled["status"], ruled["unrecorded"]) == ("skipped", ["lookup"])
    assert stubbed["status"] == "passed"
    assert stubbed["warnings"][0].startswith('Production did not call lookup with {"order": "3"}')

    refund = spec["tools"][1] | {"stub": "Refunded."}  # and it has lost the other tool
    platform.patch("/agents/desk", {"instructions": "Wait.\nrefund(order=3)", "tools": [refund]})
    [result] = on_traffic(platform, 1)["results"]
    assert (result["status"], result["candidate"]["answer"]) == ("passed", "Wait. Refunded.")
    assert "did not call refund" in result["warnings"][0]


def test_an_outage_or_a_limit_is_no_verdict(platform, model_server, shop):
    in_production(platform, model_server, shop_spec(shop, monitors=[KIND]), **PRICED)
    for number in range(12):
        asked(platform, f"Hi {number}")
    model_server.requests.clear()
    assert on_traffic(platform, 1)["status"] == "passed"
    assert len(model_server.requests) == 2  # The judge is asked once about two like answers.
    stopped = on_traffic(platform, max_cost_usd=0.01)
    assert (stopped["status"], stopped["comparison"]) == ("failed", None)
    assert stopped["summary"] == "0 of 8 answers changed, 4 not run"

    for down in ("You are the judge", "Wait"):
        model_server.respond(
            lambda seen, down=down: Turn(status=400) if down in seen.system else obeying(seen)
        )
        report = on_traffic(platform, 2)
        assert (report["status"], report["summary"]) == (
            "failed",
            "0 of 2 answers changed, 2 errors",
        )
        assert (report["comparison"]["left_out"], report["comparison"]["losses"]) == (2, 0)

    model_server.respond(obeying)
    spent = platform.get("/usage")[0]["cost_usd"]
    budget = {"scope_type": "agent", "scope": "desk", "amount_usd": spent + 0.005}
    platform.post("/budgets", budget)
    report = on_traffic(platform)
    assert (report["status"], report["comparison"]["losses"]) == ("failed", 0)
    on_traffic(platform, status=429)


def test_it_ends_when_its_caller_leaves(platform, model_server, shop):
    in_production(platform, model_server, shop_spec(shop))
    asked(platform, "Hi")
    model_server.respond(lambda seen: Turn("Late.", hold=threading.Event()))
    url = f"{platform.url}/api/agents/desk/test/traffic?stream=true"
    body = json.dumps({"conversations": 1})
    with platform.http.stream("POST", url, content=body, headers=platform.headers):
        wait_until(lambda: len(model_server.requests) == 2)
    wait_until(lambda: platform.get("/runs", params={"status": "cancelled"}))


def test_with_no_conversation_it_says_what_is_missing(platform, model_server, shop):
    in_production(platform, model_server, shop_spec(shop))
    assert "no traffic yet" in on_traffic(platform, status=409)["detail"]
    platform.put("/agents/desk/text", {"keep": False})
    asked(platform, "Hi")
    assert "`greenroom runs text on desk`" in on_traffic(platform, status=409)["detail"]
    platform.put("/agents/desk/text", {"keep": True})
    asked(platform, "word " * 50_000)
    assert "Passed over 1 run, as only a part" in on_traffic(platform, status=409)["detail"]
    asked(platform, "Hi")
    assert len(on_traffic(platform)["warnings"]) == 3  # no monitors, too few, and that one
    on_traffic(platform, 1001, status=422)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"remote": {"url": "https://agent.example/run"}}, "is a remote agent"),
        ({"sandbox": {"network": ["pypi.org"]}}, "has `sandbox.network`"),
        ({}, "is the mock"),
    ],
)
def test_an_agent_that_it_cannot_contain_or_compare_is_refused(platform, spec, cause):
    platform.agent("desk", **spec)
    assert cause in on_traffic(platform, status=409)["detail"]
