"""A canary on the Deploy page, in a browser."""

from playwright.sync_api import expect

from tests.support.canaries import NEW, POLITE, RUDE, in_production, sides, users, with_canary


def confirm(page, label):
    page.get_by_role("button", name=label).click()
    page.get_by_role("dialog").get_by_role("button", name=label).click()


def test_a_canary_is_started_raised_and_promoted(page, platform, model_server):
    in_production(platform, model_server, monitors=[POLITE | {"name": "<b>polite</b>"}])
    platform.patch("/agents/faq", {"instructions": NEW})
    page.goto("/agents/faq/deploy")
    page.get_by_role("button", name="Start a canary").click()
    page.get_by_role("button", name="Test and start").click()
    panel = page.locator("#canary")
    expect(panel).to_contain_text("Version 2 is a canary for 10% of production: inconclusive")

    page.get_by_role("button", name="Change share").click()
    page.get_by_role("dialog").get_by_label("Percent of users").fill("50")
    page.get_by_role("button", name="Change", exact=True).click()
    expect(panel).to_contain_text("for 50% of production")
    said = list(sides(platform, users(24)).values())
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    errors = panel.get_by_role("row").filter(has_text="Runs without an error")
    expect(errors.locator('[data-label="Canary v2"]')).to_contain_text(f"{said.count(NEW)} user")
    expect(panel).to_contain_text("Monitor <b>polite</b>")
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    confirm(page, "Promote canary")
    expect(panel).to_contain_text("The canary of version 2 was promoted")
    assert platform.get("/agents/faq")["prod"]["version"] == 2


def test_an_open_page_shows_a_rollback_with_the_runs_that_led_to_it(page, platform, model_server):
    in_production(platform, model_server, monitors=[POLITE])
    with_canary(platform)
    page.clock.install()
    page.goto("/agents/faq/deploy")
    confirm(page, "Roll back")
    panel = page.locator("#canary")
    expect(panel).to_contain_text("It was rolled back by hand.")

    with_canary(platform, RUDE)
    page.reload()
    sides(platform, users(60))
    page.clock.fast_forward(5000)

    expect(panel).to_contain_text("The canary of version 3 was rolled back")
    panel.get_by_role("row").filter(has_text="Worse").get_by_role("link").first.click()
    expect(page.locator("main")).to_contain_text("v3")
    assert "/runs/run_" in page.url
