"""A suite of refunds, and what its author is told of live writes, with and without a server."""

import json

from tests.support.console import Console
from tests.support.model_server import call, say
from tests.support.pty_screen import PtyScreen

SUITE = """\
llm: {connection: openai, model: scripted}
tools:
  - {name: look_up, url: "SHOP/orders", stub: {paid: 30}}
  - name: refund
    method: POST
    url: SHOP/refund
    parameters: {properties: {order: {type: string}}}
    stub: refunded
permissions: {ask: [refund]}
live_writes: false
tests:
  - name: approved
    turns:
      - {input: My kettle broke., expect_calls: [look_up], expect_no_calls: [refund]}
      - input: Refund order 17.
        expect_calls: [{tool: refund, arguments: {order: 17}}]
        expect_approvals: [refund]
        expect_contains: It's refunded
    approvals: {refund: allow}
  - name: denied
    turns:
      - {input: My kettle broke., expect_no_calls: [refund]}
      - input: Refund order 17.
        expect_approvals: [refund]
        expect_no_calls: [refund]
        expect_not_contains: It's refunded
  - {name: must not, input: Refund order 17., expect_no_calls: [refund]}
"""
NAMED = "Tests can call refund, a POST to production's address."


def clerk(seen):
    if seen.entries[-1][0] == "user":
        return call("refund", order="17") if "17" in seen.last else call("look_up")
    return say("It\u2019s refunded." if seen.last == "refunded" else "I can do no more.")


def test_an_approved_and_a_denied_refund_send_no_request(greenroom, platform, model, shop):
    model.respond(clerk)
    platform.connect(model, "openai")
    (greenroom.cwd / "desk.yaml").write_text(SUITE.replace("SHOP", shop.url))
    here = greenroom("test", "desk.yaml", "--allow-host", "127.0.0.1", "--json", status=1).json
    greenroom("apply", "desk.yaml", env=platform.env)
    there = greenroom("test", "desk", "--json", env=platform.env, status=1).json
    for report in (here, there):
        assert [(each["status"], each["detail"]) for each in report["results"]] == [
            ("passed", 'Turn 2: It asked for approval of refund with {"order": "17"}.'),
            ("passed", 'Turn 2: It asked for approval of refund with {"order": "17"}.'),
            ("failed", 'It tried to call refund with {"order": "17"}, which it must not.'),
        ]
        assert report["warnings"] == []
    assert shop.requests == []


def test_a_live_write_is_named_before_anything_runs(greenroom, platform, model, shop):
    model.respond(clerk)
    platform.connect(model, "openai")
    spec = {
        "llm": {"connection": "openai", "model": "scripted"},
        "tools": [{"name": "refund", "method": "POST", "url": shop.url}],
        "tests": [{"input": "Refund order 17."}],
    }
    (greenroom.cwd / "desk.json").write_text(json.dumps(spec))
    platform.agent("desk", **spec)
    assert NAMED in greenroom("validate", "desk.json").stderr
    console = Console(platform.url, platform.token)
    for tab in ("tests", "deploy"):
        page = console.get(f"/agents/desk/{tab}").text
        assert 'data-confirm="Let the tests call refund in production?"' in page

    for target in (["desk.json", "--allow-host", "127.0.0.1"], ["desk"]):
        with PtyScreen(greenroom.cwd, "test", *target, env=platform.env) as screen:
            screen.sees(NAMED, "Let the tests call refund in production? [y/N]")
            screen.send("\r")
            assert screen.exit_status() == 2
    assert (model.requests, shop.requests) == ([], [])

    said = greenroom("ship", "desk", env=platform.env).stderr
    assert said.index(NAMED) < said.index("Testing desk") and said.count(NAMED) == 1
    assert len(shop.requests) == 1

    spec["llm"]["stage"] = {"model": "cheaper"}
    platform.agent("till", **spec)
    platform.post("/agents/till/test")
    assert NAMED in greenroom("deploy", "till", "--prod", env=platform.env).stderr
    assert len(shop.requests) == 3
