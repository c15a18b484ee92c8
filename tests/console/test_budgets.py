from playwright.sync_api import expect

from tests.support.browser import go, press
from tests.support.model_server import Turn


def test_a_budget_and_a_rate_limit_are_set_met_changed_and_removed(page, platform, model_server):
    platform.connect(model_server, price_in_per_mtok=1, price_out_per_mtok=2)
    platform.staged("faq", llm={"connection": "main"})
    platform.post("/keys", {"name": "<i>site</i>", "scopes": ["invoke"]})
    model_server.script(Turn("Yes.", usage=(3_000_000, 0)))
    platform.chat("faq", "Hello")
    go(page, "Budgets")
    form, row = page.locator("dialog[open]"), page.locator(".limits tbody tr")

    press(page, "Add budget")
    form.get_by_label("For").first.select_option("agent")
    form.get_by_label("Team, agent or key").fill("fqa")
    form.get_by_label("Amount").fill("2.50")
    press(form, "Save")
    expect(form).to_contain_text("no agent 'fqa'")
    form.get_by_label("Team, agent or key").fill("faq")
    press(form, "Save")
    expect(row).to_contain_text("$3.00 of $2.50 per month")
    expect(page.locator("#toasts")).to_contain_text("already spent")
    platform.chat("faq", "Hello", status=429)

    press(row, "Edit")
    form.get_by_label("When it is spent").select_option("false")
    press(form, "Save")
    expect(row).to_contain_text("Only warns")
    assert [(b["state"], b["amount_usd"]) for b in platform.get("/budgets")] == [("over", 2.5)]

    press(page, "Add rate limit")
    form.get_by_label("For").first.select_option("key")
    form.get_by_label("Team, agent or key").fill("<i>site</i>")
    form.get_by_label("Requests").fill("60")
    press(form, "Save")
    expect(row.last).to_contain_text("0 of 60 per minute")
    expect(row.last.locator("th")).to_contain_text("<i>site</i>")

    for left in (1, 0):
        press(row.first, "Remove")
        press(form, "Remove")
        expect(row).to_have_count(left)
    assert platform.get("/budgets") == platform.get("/rate-limits") == []
