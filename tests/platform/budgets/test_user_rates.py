"""End users' rate limits and tokens, over two replicas."""

from datetime import timedelta

from greenroom.platform.maintenance import retention
from greenroom.platform.metering import rate_limiter
from greenroom.platform.storage import tables
from tests.platform.budgets.conftest import budget, rate, statuses
from tests.support.end_users import browser_of, naming


def test_each_user_has_one_allowance_on_all_replicas(
    one, two, clock, settle, monkeypatch, greenroom
):
    page = one.key("invoke")
    rate(one, 1000, "agent", "faq")
    said = greenroom("budgets", "rate", "2", "--agent", "faq", "--each-user", env=one.env)
    assert "each user of the agent faq is held to 2 requests per minute" in said.stdout
    settle()
    browser = browser_of(one, "faq", "customer-17")

    # Names that are not believed share their key's allowance, and leave the real users' alone.
    assert statuses(*(naming(page, f"customer-{n}") for n in (17, 17, 18)), page) == [
        200,
        200,
        429,
        429,
    ]
    same = (browser, two.with_token(browser.token), naming(two, "customer-17"), browser)
    assert statuses(*same, naming(two, "customer-18")) == [200, 200, 429, 429, 200]
    assert {r["per_user"]: r["used"] for r in one.get("/rate-limits")} == {False: 5, True: 3}

    monkeypatch.setattr(rate_limiter, "MOST_KNOWN", 2)
    monkeypatch.setattr(rate_limiter, "MOST_USERS", 4)
    crowd = [naming(one, f"customer-{n}") for n in (19, 20, 18, 17)]
    assert statuses(*crowd) == [200, 429, 200, 429]
    assert len(one.core.limiter._rate_limiter._known) <= 3
    assert len(one.sql(tables.user_rates.select())) == 4

    clock.advance(minutes=1)
    assert statuses(browser) == [200]
    monkeypatch.setattr(retention, "now", lambda: clock() + timedelta(seconds=1))
    assert one.run(retention.sweep(one.core.database))["user_rates"] == 3


def test_a_token_spends_its_keys_budget_and_ends_with_its_time_or_key(one, two, clock, settle):
    key = one.post("/keys", {"name": "site", "scopes": ["invoke"], "names_users": True})
    backend = one.with_token(key["key"])
    brief, lasting = (
        two.with_token(browser_of(backend, "faq", "customer-17", ttl_s=s).token) for s in (60, 600)
    )
    budget(one, 1, "key", "site")
    settle()
    assert statuses(brief, lasting) == [200, 429]

    clock.advance(seconds=60)
    assert statuses(brief, lasting) == [401, 429]
    one.delete(f"/keys/{key['id']}")
    settle()
    assert statuses(lasting) == [401]
