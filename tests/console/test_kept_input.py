"""Dialogs and live updates lose nothing that someone did, and leave nothing behind."""

import pytest
from playwright.sync_api import expect

from greenroom.platform.storage import tables
from tests.support.browser import press, sign_in, tab
from tests.support.form_scene import still_scene

LIVE = ("/agents/clerk/jobs", "JOB", "/agents/clerk/tests", "/agents/clerk/deploy", "/approvals")
LIVE += ("/agents/faq/deploy", "/agents/faq/triggers")
# Does all that a reader can do to a page, and returns a function that tells what is left of it.
USE = """() => {
    const all = (selector) => [...document.querySelectorAll(`main :is(${selector})`)];
    all("summary").forEach((summary) => summary.click());
    all("textarea, input[type=number]").forEach((field) => {
        field.value = "42";
        field.dispatchEvent(new Event("input", {bubbles: true}));
    });
    all("a, button, textarea").findLast((each) => each.checkVisibility()).focus();
    all("pre, .chat").forEach((box) => (box.scrollTop = 7));
    scrollTo(0, 40);
    const controls = all("a, button, textarea, summary");
    const focused = document.activeElement;
    window.standing = () => [
        controls.filter((each) => !each.isConnected).length,
        document.activeElement === focused,
        all("details").map((each) => each.open),
        all("textarea, input[type=number]").map((field) => field.value),
        all("pre, .chat").map((box) => box.scrollTop),
        scrollY,
    ];
    return standing();
}"""
REDRAW = "import('/static/live.js').then(async (live) => (await live.refresh(), live.reread()))"


def test_no_redraw_loses_a_press_the_focus_text_details_or_a_place(
    browser, start, model_server, shop
):
    with (
        still_scene(start, model_server, shop) as platform,
        tab(browser, platform.url, viewport={"width": 900, "height": 400}) as page,
    ):
        job = f"/agents/clerk/jobs/{platform.get('/jobs?agent=clerk')[0]['id']}"
        sign_in(page, platform.token)
        for address in LIVE:
            page.goto(job if address == "JOB" else address)
            used = page.evaluate(USE)
            page.evaluate(REDRAW)
            assert page.evaluate("standing()") == used, address

        # A row that comes above a button while it is down would move it from under the pointer.
        page.set_viewport_size({"width": 1200, "height": 900})
        page.goto("/agents/clerk/jobs")
        page.locator("#jobs a").first.hover()
        page.mouse.down()
        platform.post("/agents/clerk/job", {"task": "Later", "wait": False})
        page.evaluate(f"void {REDRAW}")
        page.evaluate("fetch(location.href).then((response) => response.text())")  # it is back too
        with page.expect_navigation(url=f"**{job}"):
            page.mouse.up()


def test_saving_details_keeps_an_unsaved_spec_and_leaves_no_button_busy(page, platform):
    platform.agent("faq", instructions="First.")
    page.goto("/agents/faq")
    editor = page.get_by_label("Spec, as YAML")
    editor.fill("instructions: Mine.")
    for name in ("Questions", "Answers"):  # the first save must not make the second stale
        press(page, "Details")
        page.get_by_label("Name").fill(name)
        press(page, "Save")
        expect(page.locator("h1")).to_contain_text(name)
        expect(page.locator("#details")).to_be_hidden()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    expect(editor).to_have_value("instructions: Mine.")
    press(page, "Review and save")
    press(page, "Save")
    expect(page.locator("#toasts")).to_contain_text("Saved as version 2.")


def test_a_button_is_free_again_when_the_server_does_not_answer(page):
    page.goto("/keys#add")
    page.get_by_role("textbox", name="Name").fill("Intranet")
    page.route("**/keys", lambda route: route.fulfill(status=200, body="<h1>A proxy"), times=1)
    press(page, "Create")
    expect(page.locator("#add .result")).to_contain_text("The server does not answer.")
    press(page, "Create")
    key = page.locator("#add pre").inner_text()

    page.keyboard.press("Escape")
    expect(page.get_by_role("row", name="Intranet")).to_be_visible()
    assert key not in page.content()
    press(page, "Create key")
    expect(page.get_by_role("textbox", name="Name")).to_have_value("")


@pytest.mark.replicas
def test_a_page_whose_sign_in_has_ended_says_so_and_stops(page, platform):
    look_again = "dispatchEvent(new Event('focus'))"
    page.clock.install()
    still = page.context.new_page()
    still.goto("/vault")
    page.goto("/approvals")
    platform.sql(tables.sign_ins.delete())
    expect(page.locator("#signed-out")).to_contain_text("Your sign-in has ended")
    still.clock.run_for(15_000)  # A page that follows nothing asks now and then.
    expect(still.locator("#signed-out")).to_be_visible()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.clock.run_for(60_000)
    page.evaluate("fetch('/static/icon.svg')")
    assert asked == [f"{platform.url}/static/icon.svg"]

    other = page.context.new_page()
    sign_in(other, platform.token)
    with page.expect_request("**/approvals/news*"):
        page.evaluate(look_again)
    expect(page.locator("#signed-out")).to_have_count(0)

    sign_in(other, platform.key("view").token)  # Someone else gets nothing of the admin's page.
    still.evaluate(look_again)
    expect(still.locator("main")).to_contain_text("admin scope")
