"""The figures of runs: who spent what, what failed, how long it took, and their totals."""

import json
import math
import random
import threading
from collections import Counter
from contextlib import closing
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from greenroom.amounts import exact_money, money
from greenroom.platform.metering.latency import bucket_of, percentile
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.migrate import migrating, upgrade
from greenroom.platform.storage.types import now
from greenroom.runtime.services import Limits
from tests.support.command import wait_until
from tests.support.console import Console
from tests.support.console_scene import traffic
from tests.support.end_users import complete
from tests.support.model_server import Turn, call
from tests.support.quality import metric
from tests.support.runs import record
from tests.support.work import MAIN, ended

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)

CALCULATOR = {"type": "builtin", "name": "calculator"}
SPENT = ("tokens_in", "tokens_out", "cost_usd")
GROUPINGS = ("agent", "day", "model", "key_id", "env", "channel")


def figures(api, *names, **query):
    return {r["group"]: tuple(r[name] for name in names) for r in api.get("/usage", params=query)}


def team(platform, model_server, **dear):
    platform.connect(model_server, "cheap", price_in_per_mtok=1, price_out_per_mtok=0)
    platform.connect(model_server, "dear", **dear)
    platform.agent("expert", llm={"connection": "dear"})
    platform.staged("lead", llm={"connection": "cheap"}, sub_agents=["expert"])
    model_server.script(call("ask_expert", message="Go"), Turn("Found.", usage=(60, 0)), "Done.")
    return platform.chat("lead", "Hi")["run"]


def test_each_agent_and_model_has_what_it_spent(platform, model_server, greenroom):
    run = team(platform, model_server, price_in_per_mtok=100, price_out_per_mtok=0)
    lead, expert = (1, 20, 0.00002), (1, 60, 0.006)
    spent = ("requests", "tokens_in", "cost_usd")
    assert figures(platform, *spent) == {"lead": lead, "expert": expert}
    assert figures(platform, *spent, by="model") == {
        "cheap/scripted": lead,
        "dear/scripted": expert,
    }
    assert figures(platform, *spent, by="env") == {"stage": (1, 80, 0.00602)}
    assert figures(platform.key("user", agents=["expert"]), *spent) == {"expert": expert}
    shares = platform.get(f"/runs/{run}")["shares"]
    assert [(each["agent"], each["tokens_in"]) for each in shares] == [("expert", 60), ("lead", 20)]
    assert metric(platform, "model_cost_usd", agent="expert", model="dear/scripted") == 0.006
    printed = greenroom("runs", "usage", "--by", "model", env=platform.env).stdout
    page = Console(platform.url, platform.token).get("/agents/lead/usage").text
    assert all("$0.00002" in each and "$0.0060" in each for each in (printed, page))


@on_sqlite
def test_a_judge_has_a_row_of_its_own(platform, model_server):
    platform.connect(model_server, "cheap", price_in_per_mtok=1, price_out_per_mtok=0)
    platform.connect(model_server, "dear", price_in_per_mtok=100, price_out_per_mtok=0)
    case = {"name": "kind", "input": "Hi", "judge": "It is kind."}
    platform.agent("faq", llm={"connection": "cheap"}, judge={"connection": "dear"}, tests=[case])
    model_server.script("Hello.", json.dumps({"reason": "So it is.", "pass": True}))
    platform.post("/agents/faq/test", {})
    rows = figures(platform, "requests", "cost_usd", by="model")
    assert rows == {"cheap/scripted": (1, 0.00001), "dear/scripted": (1, 0.001)}


@on_sqlite
def test_no_page_shows_an_unknown_price_as_nothing(platform, model_server, greenroom):
    run = team(platform, model_server)
    platform.post("/budgets", {"scope_type": "agent", "scope": "expert", "amount_usd": 1234.56})
    platform.post("/rate-limits", {"scope_type": "agent", "scope": "expert", "requests": 10_049})
    assert figures(platform, "cost_usd", "unpriced", by="env") == {"stage": (0.00002, 1)}
    assert figures(platform, "cost_usd", "unpriced") == {"lead": (0.00002, 0), "expert": (0, 1)}
    console = Console(platform.url, platform.token)
    for path in ("/", "/agents/lead/usage", f"/agents/lead/runs/{run}"):
        assert "$0.00002 + unpriced" in console.get(path).text, path
    budgets = console.get("/budgets").text
    assert all(each in budgets for each in (">unpriced <", "of $1,234.56", "of 10,049"))
    for arguments in (("runs", "usage"), ("runs", "ls"), ("runs", "show", run), ("budgets", "ls")):
        words = greenroom(*arguments, env=platform.env).stdout.split()
        assert "unpriced" in words and not {"$0", "$0.00"} & set(words)
    assert metric(platform, "unpriced_tokens", agent="expert") >= 60


def test_amounts_keep_the_digits_that_matter():
    spent = {0: "$0", 6e-5: "$0.00006", 0.0061: "$0.0061", 0.5: "$0.50", 1234.56: "$1,234.56"}
    assert {cost: money(cost) for cost in spent} == spent
    assert [money(None), money(0, 2), money(1, 2)] == ["unpriced", "unpriced", "$1.00 + unpriced"]
    given = {5: "$5.00", 0.125: "$0.125", 1234.56: "$1,234.56", 1e-7: "$0.0000001"}
    assert {amount: exact_money(amount) for amount in given} == given


@on_sqlite
def test_an_error_is_what_the_caller_got(start, model_server, greenroom):
    with start(limits=Limits(run_s=0.3)) as platform:
        platform.connect(model_server)
        platform.staged("faq", llm=MAIN | {"max_steps": 1}, tools=[CALCULATOR])
        model_server.respond(lambda seen: Turn("Late.", hold=threading.Event()))
        model_server.script(*[call("calculator", expression="1")] * 2)  # for the step limit
        for _ in range(3):
            complete(platform, "faq", status=502)
        model_server.script(Turn("Half an ans", finish="length"), Turn("Half", finish="length"))
        complete(platform, "faq")  # It stops at a limit too, and has an answer.
        assert platform.post("/agents/faq/job", {"task": "Go"})["status"] == "failed"

        assert figures(platform, "requests", "errors") == {"faq": (5, 4)}
        assert platform.get("/overview")["last_24_hours"]["errors"] == 4
        assert metric(platform, "run_errors") == 4
        assert [run["status"] for run in platform.get("/runs?error=true")] == ["limit"] * 4
        assert len(greenroom("runs", "ls", "--error", "--json", env=platform.env).json) == 4
        page = Console(platform.url, platform.token).get("/agents/faq/runs?error=true").text
        assert page.count("Error, at a limit") == 4


def test_cancelled_work_has_its_cost_so_far(platform, model_server):
    platform.connect(model_server, price_in_per_mtok=1, price_out_per_mtok=0)
    case = {"name": "slow", "input": "Go"}
    platform.staged("faq", llm=MAIN, tools=[CALCULATOR], tests=[case])
    step = Turn(calls=call("calculator", expression="1").calls, usage=(1000, 0))
    model_server.respond(lambda seen: Turn(hold=threading.Event()) if seen.results else step)

    def halfway(begin):
        asked = len(model_server.requests)
        work = begin()
        wait_until(lambda: len(model_server.requests) == asked + 2)
        return work

    test = halfway(lambda: platform.post("/agents/faq/test?wait=false", status=202))
    assert platform.post(f"/tests/{test['id']}/cancel")["cost_usd"] == 0.001
    job = halfway(lambda: platform.post("/agents/faq/job", {"task": "Go", "wait": False}))
    wait_until(lambda: platform.get(f"/jobs/{job['id']}")["cost_usd"])
    platform.post(f"/jobs/{job['id']}/cancel")
    with closing(HTTPConnection(platform.url.removeprefix("http://"))) as caller:  # who hangs up
        path, body = "/gw-stage/faq/v1/responses", '{"input": "Go"}'
        halfway(lambda: caller.request("POST", path, body, platform.headers))

    wait_until(lambda: figures(platform, "cancelled") == {"faq": (3,)})
    [(requests, errors, cost)] = figures(platform, "requests", "errors", "cost_usd").values()
    runs = {run["part_of"]: run["cost_usd"] for run in platform.get("/runs")}
    assert (requests, errors, cost) == (3, 0, pytest.approx(sum(runs.values())))
    assert min(runs.values()) >= 0.001 and ended(platform, job)["cost_usd"] >= 0.001
    wait_until(lambda: ended(platform, test)["cost_usd"] == runs[test["id"]])


def test_a_percentile_is_within_five_percent():
    chance = random.Random(5)
    for size in (1, 2, 20, 100, 5000):
        times = sorted(int(chance.lognormvariate(7, 1.5)) + 20 for _ in range(size))
        counts = Counter(map(bucket_of, times))
        for percent in (50, 95, 99):
            true = times[math.ceil(percent * size / 100) - 1]
            assert abs(percentile(counts, percent / 100) - true) <= 0.05 * true + 0.5
    assert percentile({}, 0.5) is None


def made_up(count):
    chance, rows = random.Random(count), traffic(["a", "b"], count)
    for row in rows:
        row |= {"env": chance.choice(["stage", "prod"]), "model": chance.choice(["x/1", "y/2"])}
        row |= {"status": chance.choice(["done"] * 4 + ["error", "cancelled"])}
        row |= {"cost_usd": None} if chance.random() < 0.1 else {}
    return rows


def assert_totals_are_those_of(rows, platform):
    today = now().date()
    for by in GROUPINGS:
        shown = platform.get("/usage", params={"by": by, "days": 7, "agent": "a"})
        week = [r for r in rows if r["agent"] == "a" and (today - r["started_at"].date()).days < 7]
        assert [row["group"] for row in shown] == sorted({run[by] for run in week})
        for row in shown:
            runs = [run for run in week if run[by] == row["group"]]
            statuses, times = Counter(r["status"] for r in runs), [r["duration_ms"] for r in runs]
            assert row == row | {
                "requests": len(runs),
                "errors": statuses["error"],
                "cancelled": statuses["cancelled"],
                "tokens_out": sum(run["tokens_out"] for run in runs),
                "cost_usd": pytest.approx(sum(run["cost_usd"] or 0 for run in runs)),
                "unpriced": sum(run["cost_usd"] is None for run in runs),
                "mean_duration_ms": pytest.approx(sum(times) / len(runs)),
                "p50_duration_ms": pytest.approx(sorted(times)[(len(runs) - 1) // 2], rel=0.05),
            }
    since = now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=23)
    recent = sum(row["started_at"] >= since for row in rows)
    assert platform.get("/overview")["last_24_hours"]["requests"] == recent > 0


def test_the_totals_follow_the_runs_whoever_writes_them_however_often(platform):
    rows = made_up(600)
    first = {"status": "unfinished", "model": "z/0", "duration_ms": 1, "tokens_out": 1}
    record(platform, [row | first for row in rows[:200]], writer=1)
    record(platform, rows[100:], writer=2)
    record(platform, rows[:300], writer=1)
    assert_totals_are_those_of(rows, platform)


def test_a_batch_whose_commit_was_not_answered_counts_once(platform):
    platform.staged("faq")
    database, lost = platform.core.database, []
    write = database.record

    async def losing(work):
        result = await write(work)
        if not lost:
            lost.append(work)
            raise sa.exc.TimeoutError("The answer was lost.")
        return result

    with patch.object(database, "record", losing):
        platform.chat("faq", "zanzibar")
        wait_until(lambda: lost and not platform.core.meter.backlog)
    assert figures(platform, "requests") == {"faq": (1,)}
    assert len(platform.get("/runs?text=zanzibar")) == 1


@pytest.mark.unmigrated
def test_an_upgrade_counts_and_indexes_the_runs_that_are_there(start, tmp_path):
    rows = made_up(400)
    mixed = rows[1] | {"agent": "lead", "tokens_in": 20, "tokens_out": 2, "cost_usd": None}
    rows[1] = mixed
    (tmp_path / "data").mkdir()
    engine = Database(start().config.database).engine
    with migrating(engine) as db:
        upgrade(db, "0016")
        old = sa.table("runs", *(sa.column(name, tables.runs.c[name].type) for name in rows[0]))
        db.execute(old.insert(), rows)
        shares = sa.table("run_shares", *map(sa.column, ("id", "model", *SPENT)))
        for model, cost in (("x/1", 0.5), ("y/2", None)):
            db.execute(shares.insert().values((mixed["id"], model, 10, 1, cost)))
        trace = {"steps": [], "error": None, "input": "L'Équipe\0", "output": "Oui \ud83d"}
        db.execute(tables.run_traces.insert(), {"id": rows[0]["id"], "trace": trace})
    engine.dispose()
    with start() as platform:
        assert_totals_are_those_of(rows, platform)
        assert [run["id"] for run in platform.get("/runs?text=equipe+oui")] == [rows[0]["id"]]
        of_lead = partial(figures, platform, "requests", "unpriced", *SPENT, agent="lead", days=40)
        assert of_lead() == {"lead": (1, 1, 20, 2, 0.5)}
        assert of_lead(by="model") == {"x/1": (1, 0, 10, 1, 0.5), "y/2": (1, 1, 10, 1, 0)}
        errors = platform.get("/runs?error=true&limit=1000")
        assert len(errors) == sum(row["status"] == "error" for row in rows)
