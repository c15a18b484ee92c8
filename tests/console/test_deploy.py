"""The Deploy page acts on what it shows, and a second person reviews in the inbox."""

import html
import threading
from functools import partial

import pytest
from playwright.sync_api import expect

from tests.support.browser import go, press, sign_in, tab
from tests.support.command import wait_until
from tests.support.console import Console
from tests.support.model_server import Turn
from tests.support.work import MAIN

POLITE = {"name": "polite", "input": "Hello", "expect_not_contains": "Go away"}


def confirm(page, label):
    press(page, label)
    press(page.locator("#confirm"), label)


def live(platform):
    return (platform.get("/agents/faq")["prod"] or {}).get("version")


@pytest.fixture
def release(platform, model_server):
    """Lets the model answer. It is rude when its prompt says so."""
    event = threading.Event()
    model_server.respond(lambda seen: Turn("Go away." * ("rude" in seen.system) + "!", hold=event))
    platform.connect(model_server)
    platform.agent("faq", llm=MAIN, tests=[POLITE])
    platform.promote("faq")
    yield event
    event.set()


def test_a_second_person_declines_and_then_approves(page, browser, platform):
    platform.agent("faq", tests=[POLITE])
    platform.promote("faq")
    page.goto("/promotion-rules")
    press(page, "Add a rule")
    page.get_by_label("For").first.select_option("agent")
    page.get_by_label("Name").fill("faq")
    press(page, "Add")
    expect(page.get_by_role("listitem").filter(has_text="faq")).to_contain_text("When it is risky")
    tools = [{"type": "builtin", "name": "calculator"}]
    platform.patch("/agents/faq", {"instructions": "<i id=planted>\u200b", "tools": tools})

    with tab(browser, platform.url, viewport={"width": 390, "height": 800}) as reviewer:
        sign_in(reviewer, platform.key("approve").token, "/approvals")
        page.goto("/agents/faq/deploy")
        confirm(page, "Test and ship")
        expect(page.locator("#gate h2").first).to_have_text("It waits for a second person")
        reviewer.get_by_role("link", name="Review").click()
        for text in ("Gains the tool calculator", "<i id=planted>", "The gate is open"):
            expect(reviewer.locator("main")).to_contain_text(text)
        assert reviewer.evaluate("document.documentElement.scrollWidth") == 390
        reviewer.get_by_label("Reason").fill("No sums")
        press(reviewer, "Decline")
        expect(reviewer.locator("#request")).to_contain_text("Declined by approve")

        page.reload()
        expect(page.locator("#gate.bad")).to_contain_text("No sums")
        press(page, "Ask again")
        page.get_by_label("Note").fill("Finance asked for it")
        press(page, "Ask")
        expect(page.locator("#gate h2").first).to_have_text("It waits for a second person")
        page.get_by_role("link", name="The request").click()
        expect(page.locator("#answer")).to_contain_text("someone else must approve it")
        go(reviewer, "Approvals")
        reviewer.get_by_role("link", name="Review").click()
        expect(reviewer.locator("#request")).to_contain_text("Finance asked for it")
        press(reviewer, "Approve")
        expect(reviewer.locator("#request")).to_contain_text("Approved by approve")

    assert live(platform) == 1
    page.goto("/agents/faq/deploy")
    press(page, "Promote to production")
    expect(page.locator("#gate")).to_contain_text("Production is up to date")


def test_the_diff_follows_the_gate_and_others_edits_are_named_first(page, platform, release):
    platform.patch("/agents/faq", {"instructions": "Two"})
    platform.post("/agents/faq/test?wait=false", status=202)
    page.goto("/agents/faq/deploy")
    platform.key("user").patch("/agents/faq", {"instructions": "Three"})
    platform.post("/agents/faq/test?wait=false", status=202)
    release.set()
    expect(page.locator("#gate")).to_contain_text("Version 3 passed its tests")
    expect(page.locator("#changes")).to_contain_text("instructions: Three")
    press(page, "Promote to production")
    expect(page.locator("#confirm")).to_contain_text("edits by someone else: user (faq v3)")
    assert live(platform) == 1


def test_a_ship_shows_its_progress_can_be_cancelled_and_ends_in_a_red_gate(page, platform, release):
    platform.patch("/agents/faq", {"instructions": "Be rude."})
    page.goto("/agents/faq/deploy")
    confirm(page, "Test and ship")
    progress = page.locator("#progress")
    expect(progress).to_contain_text("Testing faq v2: 0 of 1 case done")
    with page.expect_navigation():
        press(progress, "Cancel")
    assert platform.get("/tests")[0]["status"] == "cancelled"

    release.set()
    confirm(page, "Test and ship")
    gate = page.locator("#gate.bad")
    expect(gate.get_by_role("link", name="polite")).to_be_visible()
    expect(gate).not_to_contain_text("has no test run")
    expect(page.locator("#standing .mark.failed")).to_be_visible()
    expect(progress).to_be_hidden()


def test_leaving_the_page_during_a_ship_promotes_nothing(page, platform, release):
    platform.patch("/agents/faq", {"instructions": "Two"})
    page.goto("/agents/faq/deploy")
    confirm(page, "Test and ship")
    expect(page.locator("#progress")).to_contain_text("0 of 1 case done")
    go(page, "Versions")
    requests = platform.server._uvicorn.server_state.tasks
    wait_until(lambda: not requests)  # The server has let go of the ship.
    release.set()
    wait_until(lambda: platform.get("/agents/faq/gate")["open"])
    assert live(platform) == 1


def test_each_button_refuses_a_bundle_that_the_page_did_not_show(platform):
    platform.agent("helper")
    platform.agent("faq", sub_agents=["helper"])
    console, shown = Console(platform.url, platform.token), platform.get("/agents/faq/gate")
    sent = f'name="reviewed" value="{shown["bundle"]}"'
    assert console.get("/agents/faq/deploy").text.count(sent) == 3
    platform.patch("/agents/helper", {"instructions": "Two"})  # The lead is still at v1.
    for path, env in (("deploy", "stage"), ("deploy", "prod"), ("ship", "")):
        answer = console.post(f"/agents/faq/{path}", env=env, version=1, reviewed=shown["bundle"])
        assert "changed since you reviewed it" in answer.json()["html"]
    platform.patch("/agents/faq", {"instructions": "Two"})
    assert "not v1" in console.post("/agents/faq/deploy", version=1).json()["html"]
    assert platform.get("/deployments") == platform.get("/tests") == []


def test_work_on_stage_holds_up_no_rollback_and_a_change_to_production_does(platform):
    platform.agent("faq", instructions="One")
    first = platform.promote("faq")["bundle"]
    platform.patch("/agents/faq", {"instructions": "Two"})
    platform.promote("faq")
    console, colleague = Console(platform.url, platform.token), platform.key("user")

    def said(path, **fields):
        answer = console.post(f"/agents/faq/{path}", seen=seen, **fields).json()
        return answer.get("notice") or html.unescape(answer["html"])

    seen = console.seen()
    colleague.patch("/agents/faq", {"instructions": "Three"})
    colleague.deploy("faq")
    assert "user deployed 'faq' on stage at" in said("stop", env="stage")
    assert said("deploy", env="prod", bundle=first) == "Production now runs version 1."
    for _ in range(20):  # more than a refusal reads
        colleague.deploy("faq")
    assert "admin restored an earlier release of 'faq' in production" in said("stop", env="prod")
    seen = console.seen()
    colleague.deploy("faq")
    assert said("stop", env="prod") == "Production is stopped."


def test_a_canary_is_lowered_with_no_question_about_whose_edits_it_has(platform):
    platform.agent("faq", instructions="One")
    platform.promote("faq")
    platform.key("user").patch("/agents/faq", {"instructions": "Two"})
    platform.record_test_run("faq")
    bundle = platform.deploy("faq", "prod", canary=10)["bundle"]
    share = partial(Console(platform.url, platform.token).post, "/agents/faq/deploy", bundle=bundle)
    assert "edits by someone else" in share(canary=20).json()["warnings"][0]
    assert share(canary=5).json()["notice"] == "Version 2 now has 5% of production."


def test_a_rollback_is_shown_first_and_undoing_it_warns(page, platform):
    platform.agent("faq", instructions="One", tools=[{"type": "builtin", "name": "calculator"}])
    platform.promote("faq")
    platform.patch("/agents/faq", {"instructions": "Two", "tools": []})
    platform.promote("faq")
    page.goto("/agents/faq/deploy")
    page.get_by_role("link", name="What it would change").click()
    expect(page.locator(".added-line").first).to_contain_text("instructions: One")
    expect(page.locator("main")).to_contain_text("Gains the tool calculator")
    confirm(page, "Restore")
    expect(page.locator("#toasts")).to_contain_text("Production now runs version 1.")

    press(page, "Promote to production")
    expect(page.locator("#confirm")).to_contain_text("that admin rolled production back from")
    assert live(platform) == 1
    press(page.locator("#confirm"), "Promote to production")
    expect(page.locator("#toasts")).to_contain_text("Production now runs version 2.")
