"""The playground's chat: what outlasts a visit elsewhere, and which version it says answered."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import go, press, say, sign_in
from tests.support.console import Console
from tests.support.model_server import Turn
from tests.support.work import MAIN


@pytest.fixture
def faq(platform, model_server):
    platform.connect(model_server)
    model_server.respond(lambda seen: Turn(f"Answer {len(seen.user_texts)}"))
    platform.staged("faq", llm=MAIN)


def ask(page, message, turns):
    say(page, message)
    expect(page.locator(".turn footer")).to_have_count(turns)
    expect(page.get_by_role("button", name="Send")).to_be_visible()


@pytest.mark.replicas
def test_a_chat_outlasts_another_tab_but_not_its_sign_in(page, platform, model_server, faq):
    odd = "Private \x9d \ufffe \x7f"  # which YAML does not take
    page.goto("/agents/faq/playground")
    ask(page, odd, 1)
    press(page, "Good")
    expect(page.locator(".turn")).to_contain_text("Rated good")
    page.get_by_label("Message").fill("Half a thought")
    go(page, "Spec")
    go(page, "Playground")
    expect(page.locator(".turn .answer")).to_have_text("Answer 1")
    expect(page.get_by_label("Message")).to_have_value("Half a thought")
    ask(page, "And then?", 2)
    assert model_server.requests[-1].user_texts == [odd, "And then?"]

    press(page.locator(".turn").last, "Save as a test case")
    page.get_by_label("The answer contains").fill("cancelled")
    press(page, "Cancel")
    press(page.locator(".turn").last, "Save as a test case")
    press(page, "Add to the spec")
    press(page, "Keep chatting")
    expect(page.locator("#unstaged")).to_contain_text("Stage v2")
    [case] = platform.get("/agents/faq")["spec"]["tests"]
    assert case["history"][0]["content"] == odd and "expect_contains" not in case

    with page.expect_navigation():
        press(page, "Sign out")
    sign_in(page, platform.key("user").token)
    page.goto("/agents/faq/playground")
    expect(page.get_by_text("Talk to stage")).to_be_visible()
    assert "Private" not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")


def test_a_double_click_on_send_does_not_stop_it(page, model_server, faq):
    page.goto("/agents/faq/playground")
    page.get_by_label("Message").fill("Hi")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".turn .answer")).to_have_text("Answer 1")
    expect(page.locator(".turn footer")).to_be_visible()
    assert len(model_server.requests) == 1
    press(page, "New chat")
    page.reload()
    ask(page, "Anew", 1)
    assert model_server.requests[-1].user_texts == ["Anew"]


def test_each_turn_names_its_version_and_an_unstaged_subagent_is_offered(page, platform, faq):
    platform.staged("lead", llm=MAIN, sub_agents=["faq"])
    page.goto("/agents/lead/playground")
    ask(page, "One", 1)
    platform.patch("/agents/lead", {"instructions": "Newer."})
    platform.deploy("lead")
    platform.patch("/agents/faq", {"instructions": "Edited."})
    ask(page, "Two", 2)
    expect(page.locator(".turn .version")).to_have_text(["v1", "v2"])
    expect(page.locator(".panel > header .version")).to_have_text("v2")
    expect(page.locator("#unstaged")).to_contain_text("staged: spec of subagent faq.")
    press(page, "Stage v2")
    expect(page.locator("#toasts")).to_contain_text("Stage now runs version 2.")
    expect(page.locator("#unstaged")).to_have_count(0)
    expect(page.locator(".turn")).to_have_count(2)
    latest = platform.get("/agents/lead/gate")["bundle"]
    assert platform.get("/agents/lead")["stage"]["bundle"] == latest
    only_lead = Console(platform.url, platform.key("user", agents=["lead"]).token)
    assert only_lead.get("/agents/lead/playground").status_code == 200
