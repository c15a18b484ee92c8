"""Budgets, as callers on two replicas meet them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from tests.platform.budgets.conftest import DOLLAR, ask, budget, rate, spent, statuses
from tests.support.command import wait_until
from tests.support.model_server import Turn


def test_replicas_share_a_budget_which_renews_with_its_window(one, two, settle, clock):
    budget(one, 2)
    budget(one, 3, window="month")
    for server in (one, two):
        settle()
        assert statuses(server) == [200]
    settle()
    assert statuses(one, two) == [429, 429]
    refused = ask(two)
    assert refused.headers["retry-after"] == "3599"
    assert refused.json()["error"]["code"] == "insufficient_quota"
    assert "daily budget of the company is spent. It renews at 2031-01-31 00:00" in refused.text
    assert [(b["spent_usd"], b["state"]) for b in two.get("/budgets")] == [
        (2, "stopped"),
        (2, "ok"),
    ]

    clock.advance(hours=1)
    assert statuses(two, two) == [200, 429]
    assert "monthly budget" in ask(two).text
    clock.advance(days=1)
    assert statuses(one, two) == [200, 200]
    assert one.get("/overview")["last_24_hours"]["errors"] == 0  # a refusal is no run


def test_each_scope_stops_only_its_own(one):
    one.staged("other", llm={"connection": "main"})
    app, site = one.key("invoke"), one.key("user")
    budget(one, 1, "key", "invoke")  # by its name
    budget(one, 2, "agent", "faq")
    assert statuses(app, app, site, site) == [200, 429, 200, 429]
    assert statuses(app, site, slug="other") == [429, 200]


def test_a_new_budget_and_a_new_replica_count_what_was_spent_before(one, replica):
    with replica() as gone:
        assert statuses(gone, gone) == [200, 200]
    saved = budget(one, 2)
    assert saved["warnings"] == ["It is already spent, so calls are refused from now on."]
    with replica() as fresh:
        assert statuses(fresh, one) == [429, 429]
    assert budget(one, 3)["id"] == saved["id"]
    assert statuses(one, one) == [200, 429]
    one.delete(f"/budgets/{saved['id']}")
    assert statuses(one) == [200]

    trail = [e for e in one.get("/audit?target=company") if e["action"] != "budget.spent"]
    assert [e["action"] for e in trail] == ["budget.delete", "budget.update", "budget.create"]
    assert trail[1]["detail"]["was"] == {"amount_usd": 2}


def test_it_is_overshot_only_by_the_calls_under_way(one, two, settle, model_server):
    budget(one, 1)
    settle()
    release = threading.Event()
    model_server.respond(lambda seen: Turn(text="Yes.", usage=DOLLAR, hold=release))
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(ask, server) for server in (one, one, two, two)]
        wait_until(lambda: len(model_server.requests) == 4)
        release.set()
    assert [call.result().status_code for call in calls] == [200] * 4
    assert statuses(one, two) == [429, 429]
    settle()
    assert spent(one) == {"company": 4}


def test_one_that_only_warns_is_announced_once_a_window(one, two, settle, clock):
    budget(one, 1, "agent", "faq", hard_stop=False)
    for day in (1, 2):
        settle()
        assert one.chat("faq", "Hello")["warnings"] == []
        settle()
        warning = "The daily budget of the agent faq is spent. It only warns."
        assert two.chat("faq", "Hello")["warnings"] == [warning]
        settle()
        assert one.get("/budgets")[0]["state"] == "over"
        assert len(one.get("/audit?action=budget.spent&target=faq")) == day
        clock.advance(days=1)


def test_a_model_with_no_price_is_named_counted_apart_and_can_be_refused(one, model_server):
    one.connect(model_server, "local")
    one.connect(model_server, "free", price_in_per_mtok=0, price_out_per_mtok=0)
    one.staged("local", llm={"connection": "local"})
    one.staged("free", llm={"connection": "free"})
    assert budget(one, 5, "agent", "faq")["warnings"] == []
    [warning] = budget(one, 5)["warnings"]
    assert "cannot count" in warning and "price: local/scripted." in warning

    reply = one.chat("local", "Hello")
    assert reply["warnings"] == ["local/scripted has no known price, so budgets do not count it."]
    listed = one.get("/budgets")[0]
    assert (listed["spent_usd"], listed["unpriced_calls"]) == (0, 1)

    budget(one, 5, refuse_unpriced=True)
    assert "refuses such models" in one.chat("local", "Hello", status=502)["detail"]
    assert len(model_server.requests) == 1
    assert one.chat("free", "Hello")["warnings"] == []


def test_a_call_that_no_limit_covers_makes_no_query(one, clock):
    one.staged("other")
    budget(one, 5, "agent", "other")
    rate(one, 5, "agent", "other")
    seen = []

    def note(connection, cursor, statement, *rest):
        if "FROM spending" in statement.removeprefix("DELETE FROM") or "rate_limits" in statement:
            seen.append(statement)

    def warm_call_is_quiet():  # A poll that notices the changes above empties the cache once more.
        ask(one)
        seen.clear()
        clock.advance(seconds=5)
        with one.queries() as queries:
            assert statuses(one) == [200]
        return not queries and not seen

    sa.event.listen(one.core.database.engine, "before_cursor_execute", note)
    assert any(warm_call_is_quiet() for _ in range(3))


def test_with_the_database_away_each_replica_holds_the_limits_alone(one, clock):
    budget(one, 3, "agent", "faq")
    one.staged("mock")
    rate(one, 2, "agent", "mock")
    one.run(one.core.cache.get("any", lambda db: None))
    engine = one.core.database.engine

    def fail(connection, cursor, statement, *rest):
        if "spending" in statement or "rate_limits" in statement:
            raise sa.exc.OperationalError(statement, None, OSError("away"))

    assert statuses(one) + statuses(one, slug="mock") == [200, 200]
    sa.event.listen(engine, "before_cursor_execute", fail)
    clock.advance(seconds=1)
    assert statuses(one, one, one) == [200, 200, 429]
    assert statuses(one, one, slug="mock") == [200, 429]
    one.run(one.core.meter.flush())
    sa.event.remove(engine, "before_cursor_execute", fail)
    assert spent(one) == {"faq": 3}


def test_a_write_whose_answer_was_lost_is_not_counted_twice(one, monkeypatch):
    budget(one, 9)
    record, lost = one.core.database.record, []

    async def lose_one_answer(work):
        result = await record(work)
        if not lost and "Ledger" in work.__qualname__:
            lost.append(work)
            raise sa.exc.OperationalError("COMMIT", None, OSError("reset"))
        return result

    monkeypatch.setattr(one.core.database, "record", lose_one_answer)
    ask(one)
    one.run(one.core.meter.flush())
    assert lost and spent(one) == {"company": 1}


@pytest.mark.parametrize("start", ["sqlite"], indirect=True)
def test_a_limit_that_would_hold_nothing_is_refused(one):
    one.key("user"), one.key("user")
    for fields, path, words in [
        ({"scope_type": "agent", "scope": "fqa"}, "scope", "no agent 'fqa'"),
        ({"scope_type": "agent"}, "scope", "must name the agent"),
        ({"scope_type": "key", "scope": "user"}, "scope", "2 keys are named"),
        ({"scope_type": "key", "scope": "key_0"}, "scope", "no key"),
        ({"scope": "faq"}, "scope", "empty for the company"),
        ({"amount_usd": -1}, "amount_usd", "0"),
        ({"amount_usd": True}, "amount_usd", "number"),
        ({"window": "week"}, "window", "month"),
    ]:
        new = {"scope_type": "company", "amount_usd": 1} | fields
        [error] = one.post("/budgets", new, status=422)["errors"]
        assert error["path"] == path and words in error["message"]
    assert one.get("/budgets") == []
    one.delete("/budgets/budget_0", status=404)
