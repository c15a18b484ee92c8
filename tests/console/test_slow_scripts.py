"""A page shows before its scripts arrive. What someone does in between is not lost."""

from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.browser import press

WARNS_ON_LEAVING = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"


@contextmanager
def before_scripts(page, path):
    held = []
    page.route("**/static/dom.js", lambda route: held.append(route), times=1)  # all import it
    page.goto(path, wait_until="commit")
    yield
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()
    page.wait_for_load_state()


def test_a_form_is_sent_once_however_often_it_was_pressed(page, platform, model_server):
    platform.connect(model_server)
    model_server.script("ready")
    with before_scripts(page, "/catalog"):
        press(page, "Test this connection")
        press(page, "Test this connection")
    expect(page.locator("main")).to_contain_text("It works.")
    assert len(model_server.requests) == 1


def test_enter_sends_a_form(visitor, platform):
    with before_scripts(visitor, "/sign-in"):
        visitor.get_by_label("API key").fill(platform.token)
        visitor.keyboard.press("Enter")
    expect(visitor.get_by_role("heading", name="No agents yet")).to_be_visible()


def test_a_dialog_opens(page):
    with before_scripts(page, "/vault"):
        press(page, "Add secret")
    expect(page.get_by_role("heading", name="New secret")).to_be_visible()


def test_a_message_is_answered(page, platform, model_server):
    platform.connect(model_server)
    platform.staged("faq", llm={"connection": "main"})
    model_server.script("Hello")
    with before_scripts(page, "/agents/faq/playground"):
        page.get_by_label("Message").fill("Hi")
        press(page, "Send")
    expect(page.locator(".turn")).to_contain_text("Hello")


def test_an_edit_counts_as_unsaved(page, platform):
    platform.agent("faq", instructions="First.")
    page.goto("/agents/faq")
    assert not page.evaluate(WARNS_ON_LEAVING)
    with before_scripts(page, "/agents/faq"):
        page.get_by_label("Spec, as YAML").fill("instructions: Mine.")
    assert page.evaluate(WARNS_ON_LEAVING)
