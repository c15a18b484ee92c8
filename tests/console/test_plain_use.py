"""The console shows what a person needs in order to decide, and lets them do what the API does."""

import html
import re

from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.console import Console
from tests.support.evals import verdict
from tests.support.model_server import Turn
from tests.support.quality import counts
from tests.support.triggers import shipped, webhook


def test_a_key_limited_to_a_lead_saves_it(platform):
    platform.agent("expert", skills=["unlisted"])
    platform.agent("lead", sub_agents=["expert"])
    console = Console(platform.url, platform.key("user", agents=["lead"]).token)
    edit = {"text": "instructions: Lead.\nsub_agents: [expert]", "version": 1}
    checked = console.post("/agents/lead/spec/check", **edit).json()
    [warning] = checked["warnings"]
    assert not checked["errors"] and "You can save this, not deploy it" in warning["message"]
    review = console.post("/agents/lead/spec/review", **edit).json()["html"]
    assert "Save as version 2" in review and "unlisted" not in review
    console.post("/agents/lead/spec", **edit)
    assert platform.get("/agents/lead")["spec"]["instructions"] == "Lead."
    assert console.get("/agents/lead/playground").status_code == 200


def test_a_version_is_shown_whole_and_a_rollback_by_what_it_changes(page, platform):
    platform.agent("faq", instructions="One.")
    for change in ({"llm": {"max_steps": 2}}, {"instructions": "Three."}, {"skills": ["tone"]}):
        platform.patch("/agents/faq", change)
    page.goto("/agents/faq/versions")
    page.get_by_role("link", name="Whole spec").click()
    page.get_by_role("link", name=re.compile("^v2")).click()
    expect(page.locator(".snippet pre")).to_have_text("llm: max_steps: 2 instructions: One.")
    press(page, "Roll back to v2")
    dialog = page.locator("#rollback")
    expect(dialog.locator(".added-line td:last-child")).to_have_text(["instructions: One."])
    gone = ["instructions: Three.", "skills:", "- tone"]
    expect(dialog.locator(".removed-line td:last-child")).to_have_text(gone)
    press(dialog, "Roll back to v2")
    expect(page.locator(".toast")).to_contain_text("Version 5 has the spec of version 2.")
    page.goto("/agents/faq/versions?new=2")
    expect(page.locator("main")).to_contain_text("The latest version has the same spec.")


def test_a_secret_that_signs_is_not_shown_as_unbound(platform):
    shipped(platform, webhook())
    page = Console(platform.url, platform.token).get("/vault").text
    assert "signs the webhooks of</span> bot" in page and "not bound yet" not in page


def test_a_day_with_no_calls_has_no_latency(platform):
    platform.staged("faq")
    platform.chat("faq", "Hi")
    page = Console(platform.url, platform.token).get("/agents/faq/usage?days=7").text
    assert page.count(": no calls</title>") == 6


def test_a_judges_verdict_has_the_rubric_that_it_went_by(platform, model_server):
    platform.connect(model_server)
    model_server.respond(lambda seen: verdict(True) if seen.model == "wise" else Turn("Hello."))
    turns = [{"input": "Hi", "judge": "It <greets>."}, {"input": "Bye"}]
    platform.agent(
        "faq",
        llm={"connection": "main"},
        judge={"model": "wise"},
        tests=[{"turns": turns, "judge": "It is brief."}],
        monitors=[{"name": "kind", "judge": "It is kind."}],
    )
    platform.post("/agents/faq/ship", {})
    run = platform.chat("faq", "Hi", "prod")["run"]
    counts(platform)
    platform.patch("/agents/faq", {"tests": None, "monitors": [{"name": "kind", "judge": "New."}]})
    platform.promote("faq")
    console = Console(platform.url, platform.token)

    def rubrics(path):
        return list(map(html.unescape, re.findall("Rubric: (.*?)<", console.get(path).text)))

    test = platform.get("/tests?agent=faq")[-1]["id"]
    assert rubrics(f"/agents/faq/tests/{test}") == ["It <greets>.", "It is brief."]
    assert rubrics(f"/agents/faq/runs/{run}") == ["It is kind."]
    assert run in console.get("/agents/faq/runs?monitor=KÏND").text
