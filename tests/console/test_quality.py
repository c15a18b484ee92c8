"""Monitors and feedback in a browser: the Quality tab, the playground, and another site's page."""

from playwright.sync_api import expect

from tests.support.browser import go, press, say
from tests.support.command import wait_until
from tests.support.quality import answered, counts, feedback

NAME = "<i id=planted>calm</i> & #1 " + "W" * 60


def test_each_count_leads_to_its_runs(page, platform):
    platform.agent("faq")
    page.goto("/agents/faq/quality")
    expect(page.locator("main")).to_contain_text("Production has no monitors")
    for version in (2, 3):
        monitors = [{"name": NAME, "expect_not_contains": "angry"}]
        platform.patch("/agents/faq", {"monitors": monitors, "instructions": str(version)})
        platform.promote("faq")
        answered(platform)
        feedback(platform, bad := answered(platform, said="angry"))
    answered(platform)
    wait_until(lambda: counts(platform)[NAME] == (3, 2, 0))  # Each replica scores its own runs.

    page.set_viewport_size({"width": 390, "height": 800})
    for title, headline in ((NAME, "60%3 of 5 passed"), ("Feedback", "0%0 of 2 were rated good")):
        go(page, "Quality")
        assert page.locator("#planted").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        panel = page.get_by_role("region", name=title, exact=True)
        expect(panel.locator("figcaption")).to_have_text(headline)
        expect(panel.locator("circle")).to_have_count(2)
        with page.expect_navigation():
            panel.get_by_role("row", name="v3").get_by_role("link", name="1").click()
        listed = page.locator("main a[href*='/runs/run_']")
        assert {each.get_attribute("href")[-len(bad) :] for each in listed.all()} == {bad}


def test_an_answer_in_the_playground_can_be_rated_and_rated_again(page, platform):
    platform.staged("faq")
    page.goto("/agents/faq/playground")
    say(page, "Hello")
    for label, rated in (("Good", (1, 0, 0)), ("Bad", (0, 1, 0))):
        press(page, label)
        expect(page.locator(".turn footer")).to_contain_text(f"Rated {label.lower()}")
        assert counts(platform, env="stage") == {None: rated}


def test_a_listed_site_reads_the_runs_id_and_rates_it(visitor, platform, model_server):
    platform.staged("faq", cors={"origins": [model_server.root]})
    token = platform.post("/agents/faq/tokens", {"user": "ann", "env": "stage"})["token"]
    script = """async ([url, token]) => {
        const post = (path, body) => fetch(`${url}/${path}`, {
            method: "POST", headers: {Authorization: `Bearer ${token}`}, body: JSON.stringify(body),
        });
        const messages = [{role: "user", content: "Hello"}];
        const answer = await post("v1/chat/completions", {messages, stream: true});
        await answer.text();
        return (await post("feedback", {run: answer.headers.get("x-request-id"), score: 1})).json();
    }"""
    visitor.goto(f"{model_server.root}/v1/models")
    rated = visitor.evaluate(script, [platform.gateway("faq"), token])
    [run] = platform.get("/runs?feedback=1")
    assert (run["id"], run["user"]) == (rated["run"], "ann")
    visitor.wait_for_load_state("networkidle")
    visitor.errors.clear()  # The site has no icon.
