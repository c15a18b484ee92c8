"""From an empty server to production and back, in a real browser."""

import threading

import pytest
from playwright.sync_api import expect

from greenroom.platform.identity.sign_ins import first_link
from tests.support.browser import go, press, say
from tests.support.model_server import KEY, MODEL, Turn

SPEC = """\
llm: {connection: main}
instructions: %s
tests:
  - {name: knows the limit, input: What is the hotel limit?, expect_contains: 180}
"""


def save(page, instructions, version):
    go(page, "Spec")
    page.get_by_label("Spec, as YAML").fill(SPEC % instructions)
    press(page, "Review and save")
    expect(page.locator("#review .added-line", has_text=instructions)).to_be_visible()
    press(page, "Save")
    expect(page.locator("#toasts")).to_contain_text(f"Saved as version {version}.")


def pass_and_promote(page, version):
    go(page, "Tests")
    press(page, f"Run tests on v{version}")
    page.get_by_role("link", name="Review for production").click()
    expect(page.locator("#gate")).to_contain_text("The gate is open")
    press(page, "Promote to production")
    expect(page.locator("#toasts")).to_contain_text(f"Production now runs version {version}.")


@pytest.mark.replicas
def test_from_an_empty_server_to_production_and_back(visitor, platform, model_server):
    page, hold = visitor, threading.Event()
    model_server.respond(lambda seen: Turn(text=seen.system or "ready", hold=hold))
    page.goto(f"/sign-in#link={platform.run(first_link(platform.core))}")
    expect(page.get_by_role("heading", name="No agents yet")).to_be_visible()

    page.get_by_role("link", name="Add a connection").click()
    page.get_by_label("Base URL").fill(model_server.url)
    page.get_by_label("API key").fill(KEY)
    page.get_by_label("Default model").fill(MODEL)
    press(page, "Save")
    hold.set()
    press(page, "Test this connection")
    expect(page.locator("main")).to_contain_text("It works. scripted answered “ready”")

    go(page, "Agents")
    page.get_by_label("Name").fill("Travel desk")
    press(page, "Create agent")
    save(page, "The limit is 200.", 2)

    hold.clear()
    go(page, "Tests")
    press(page, "Run tests")
    expect(page.locator(".verdict")).to_contain_text("0 of 1 case done")
    hold.set()
    expect(page.locator(".verdict")).to_contain_text("1 failed")
    expect(page.locator(".case .answer")).to_contain_text("The limit is 200.")

    go(page, "Deploy")
    expect(page.locator("#gate")).to_contain_text("The gate is shut")
    expect(page.locator("#gate").get_by_role("link", name="knows the limit")).to_be_visible()
    press(page, "Promote to production")
    expect(page.locator("#refusal")).to_contain_text("failed its latest run: knows the limit")
    assert platform.get("/agents/travel-desk")["prod"] is None

    save(page, "The limit is 180.", 3)
    pass_and_promote(page, 3)
    go(page, "Playground")
    page.locator(".choices").get_by_role("link", name="Production").click()
    page.wait_for_url("**?env=prod")
    say(page, "And the limit?")
    expect(page.locator(".turn")).to_contain_text("The limit is 180.")

    save(page, "It is 180 or so.", 4)
    pass_and_promote(page, 4)
    press(page, "Restore")
    press(page.locator("#confirm"), "Restore")
    expect(page.locator("#toasts")).to_contain_text("Production now runs version 3.")
    assert "The limit is 180." in platform.chat("travel-desk", "Hello", "prod")["reply"]

    go(page, "Versions")
    page.get_by_role("link", name="Edited by").filter(has_text="v3").click()
    expect(page.locator(".removed-line:visible")).to_contain_text("The limit is 200.")
    press(page, "Roll back to v3")
    press(page.locator("#rollback"), "Roll back to v3")
    expect(page.locator("#toasts")).to_contain_text("Version 5 has the spec of version 3.")

    go(page, "Tests")
    marks = page.locator(".grid tr", has_text="knows the limit").get_by_role("img")
    assert [m.get_attribute("aria-label") for m in marks.all()] == ["passed", "passed", "failed"]
