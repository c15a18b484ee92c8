"""The console names what a change breaks, and asks, before it makes the change."""

from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.work import MAIN


def test_a_deletion_names_its_users_first_and_again_if_there_are_more(page, platform):
    platform.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    platform.agent("faq", skills=["tone"])
    page.goto("/catalog?kind=skills")
    asked = page.locator("#confirm")

    press(page, "Delete")
    expect(asked).to_contain_text("shipped: faq. They use the skill 'tone'.")
    press(asked, "Cancel")
    press(page, "Delete")
    expect(asked).to_be_visible()
    platform.agent("later", skills=["tone"])
    press(asked, "Delete")
    expect(asked).to_contain_text("faq, later")
    assert platform.get("/catalog")["skills"]

    press(asked, "Delete")
    expect(page.locator("#toasts")).to_contain_text("Deleted tone.")
    assert platform.get("/catalog")["skills"] == []


def test_declining_keeps_the_form_and_the_key(page, platform, model_server):
    platform.connect(model_server)
    platform.staged("faq", llm=MAIN)
    page.goto("/catalog")
    press(page, "Edit")
    form, asked = page.get_by_role("dialog", name="Edit main"), page.locator("#confirm")
    form.get_by_label("Remove the stored key").check()

    press(form, "Save")
    expect(asked).to_contain_text("no key at once: faq (stage).")
    press(asked, "Cancel")
    expect(form.get_by_label("Remove the stored key")).to_be_checked()
    assert platform.get("/catalog")["llm_connections"][0]["has_key"]

    press(form, "Save")
    press(asked, "Save")
    expect(page.locator("#toasts")).to_contain_text("Saved main.")
    assert not platform.get("/catalog")["llm_connections"][0]["has_key"]


def test_deleting_an_agent_names_what_goes(page, platform):
    platform.staged("faq")
    platform.promote("faq")
    platform.key("invoke", agents=["faq"])
    platform.post("/budgets", {"scope_type": "agent", "scope": "faq", "amount_usd": 1})
    page.goto("/agents/faq/deploy")

    press(page, "Delete this agent")
    for named in ("Production runs 'faq' v1", "its test runs", "its budgets", "in 1 key"):
        expect(page.locator("#confirm")).to_contain_text(named)
    press(page.locator("#confirm"), "Delete this agent")
    expect(page.locator("#toasts")).to_contain_text("now reaches no agent")
    assert platform.get("/agents") == []
