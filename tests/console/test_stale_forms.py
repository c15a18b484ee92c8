"""Two tabs on one thing: what the second is told, what it keeps, and how it goes on."""

import html
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from greenroom.platform.registry.connections import NewConnection
from tests.support.browser import press
from tests.support.console import Console
from tests.support.form_scene import connection

URL = "https://example.com/mcp"


@pytest.fixture
def console(platform):
    return Console(platform.url, platform.token)


def refusal(response):
    assert response.json()["refused"]
    return html.unescape(response.json()["html"])


def test_two_tabs_edit_details_and_both_edits_are_kept(page, platform):
    platform.agent("faq")
    page.goto("/agents/faq")
    press(page, "Details")
    theirs = {"name": "Questions", "objective": "Answers.", "owner": "Sales"}
    platform.key("user").patch("/agents/faq", theirs)
    page.get_by_label("Owner").fill("Support")
    for _ in range(2):  # insisting does not help
        press(page, "Save")
        expect(page.locator("#details .result")).to_contain_text("user changed 'faq'")
    press(page, "Show the latest")
    expect(page.get_by_label("Objective")).to_have_value("Answers.")
    expect(page.get_by_label("Owner")).to_have_value("Support")
    expect(page.locator(".theirs")).to_have_text("Yours replaces: Sales")
    press(page, "Save")
    expect(page.locator("#toasts")).to_contain_text("Saved the details.")
    assert platform.get("/agents/faq").items() >= (theirs | {"owner": "Support"}).items()


def test_a_new_version_of_the_spec_holds_up_no_change_of_the_details(console, platform):
    platform.agent("faq")
    seen = console.seen()
    platform.patch("/agents/faq", {"instructions": "Theirs."})
    console.post("/agents/faq/details", name="Questions", seen=seen)
    agent = platform.get("/agents/faq")
    assert (agent["name"], agent["spec"]) == ("Questions", {"instructions": "Theirs."})


def test_a_form_outlives_the_rows_around_it_and_its_own(page, platform):
    platform.post("/catalog/skills", {"name": "tone", "content": "Be brief."})
    page.goto("/catalog?kind=skills")
    press(page, "Edit")
    content = page.get_by_role("dialog").get_by_label("Content")
    content.fill("Mine.")
    for name in ("a-first-row", "tone"):
        platform.post("/catalog/skills", {"name": name, "content": "Theirs."})
    press(page, "Save")
    press(page, "Show the latest")
    expect(page.locator(".theirs")).to_have_text("Yours replaces: Theirs.")
    platform.delete("/catalog/skills/tone")
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("admin deleted 'tone'")
    press(page, "Show the latest")
    expect(page.get_by_role("dialog")).to_contain_text("It is no longer on this page.")
    expect(content).to_have_value("Mine.")
    press(page, "Cancel")
    expect(page.locator(".list h3")).to_have_text(["a-first-row"])


def test_the_editor_says_when_its_agent_is_another_of_the_same_name(page, platform):
    platform.agent("faq", instructions="First.")
    page.goto("/agents/faq")
    editor = page.get_by_label("Spec, as YAML")
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text("Nothing to save")
    press(page, "Keep editing")
    editor.fill("instructions: Mine.")
    press(page, "Review and save")
    expect(page.locator("#review")).to_contain_text("Save as version 2")
    platform.delete("/agents/faq")
    platform.agent("faq", instructions="Another agent, also at version 1.")
    press(page, "Save")
    expect(page.locator("#review .result")).to_contain_text("after it had been deleted")
    assert platform.get("/agents/faq")["version"] == 1
    press(page, "Show the latest")
    expect(page.locator("#review")).to_contain_text("no longer the agent that you opened")
    press(page, "Keep editing")
    expect(editor).to_have_value("instructions: Mine.")


def test_what_was_deleted_and_made_again_is_not_what_the_page_showed(console, platform):
    secret = {"name": "crm", "value": "x"}
    platform.put("/secrets", secret)
    seen = console.seen()
    platform.put("/secrets", {"name": "another", "value": "x"})
    assert "go" in console.post("/vault", name="crm", editing="crm", seen=seen).json()
    platform.delete("/secrets/crm")
    platform.put("/secrets", secret)
    for seen_then in (seen, "", "x", "9" * 18):  # the last is from before a restore
        assert refusal(console.post("/vault/delete", name="crm", seen=seen_then))
    assert len(platform.get("/secrets")) == 2


def test_adding_a_limit_never_replaces_one(console, platform):
    platform.agent("faq")
    for path, listed, field in (
        ("/budgets", "/budgets", "amount_usd"),
        ("/budgets/rates", "/rate-limits", "requests"),
    ):
        whose = {"scope_type": "agent", "scope": "faq", "window": "day"}
        console.post(path, **whose, **{field: 5})
        assert "already exists" in refusal(console.post(path, **whose, **{field: 9}))
        assert [limit[field] for limit in platform.get(listed)] == [5]


def test_an_edit_applies_what_was_emptied_and_keeps_what_it_did_not_show(console, platform):
    platform.put("/secrets", {"name": "crm", "value": "hush", "hosts": ["example.com"]})
    console.post("/vault", name="crm", editing="crm", hosts="")
    assert platform.get("/secrets")[0]["hosts"] == []
    skill = {"name": "tone", "description": "How", "content": "Be brief.", "preload": False}
    platform.post("/catalog/skills", skill)
    console.post("/catalog/skills", editing="tone", name="tone", description="", content="Be kind.")
    kept = {"name": "tone", "content": "Be kind.", "preload": False}
    assert platform.get("/catalog")["skills"] == [kept]


def test_the_connection_that_every_form_is_tried_on_has_every_field():
    by_connect = {"name", "protocol", "base_url", "api_key", "model_name", "wire"}
    for_clouds = {"provider", "region", "project"}
    assert NewConnection.model_fields.keys() == {*connection(), *by_connect, *for_clouds, "no_key"}


def test_an_entry_is_renamed_but_not_onto_another(console, platform):
    for name in ("crm", "taken"):
        platform.post("/catalog/mcps", {"name": name, "url": URL})
    rename = {"editing": "crm", "entry": f"{{name: taken, url: '{URL}'}}"}
    assert "already exists" in refusal(console.post("/catalog/mcps", **rename))
    console.post("/catalog/mcps", editing="crm", entry=f"{{name: sales, url: '{URL}'}}")
    assert [each["name"] for each in platform.get("/catalog")["mcp_servers"]] == ["sales", "taken"]


@pytest.mark.replicas
def test_of_many_tabs_that_save_at_once_exactly_one_gets_through(console, platform):
    seen, token = console.seen(), {"X-CSRF-Token": console.token()}
    for editing in ("", "tone"):

        def save(number, form={"name": "tone", "editing": editing, "seen": seen}):  # noqa: B006
            fields = form | {"content": f"{form['editing']} {number}"}
            return console.http.post("/catalog/skills", data=fields, headers=token).json()

        with ThreadPoolExecutor(8) as tabs:
            [winner] = [n for n, answer in enumerate(tabs.map(save, range(8))) if "go" in answer]
        assert platform.get("/catalog")["skills"][0]["content"].endswith(f" {winner}")
        seen = console.seen()
