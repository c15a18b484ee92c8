"""With no server: a dataset's rate, the cases that failed last, and a limit on cost."""

import io
import json
from xml.etree import ElementTree

import pytest

from greenroom import run_tests
from greenroom.agents.spec.behaviour import behaviours
from greenroom.errors import ConfigError
from greenroom.evals.context import TrialContext
from greenroom.evals.junit import write_junit
from greenroom.evals.selection import cases_of
from greenroom.evals.suite import Suite, run_suites
from greenroom.runtime.served.runner import Runner
from tests.support.model_server import Turn
from tests.support.served import FakeHost, bundle_of
from tests.support.work import echo_cases


async def test_the_cases_that_failed_run_again_until_they_pass(model_server, tmp_path, monkeypatch):
    async def run(wrong, **options):
        model_server.respond(lambda seen: Turn("?" if seen.last in wrong else seen.last))
        return await run_tests(tmp_path / "faq.yaml", workspace=tmp_path, **options)

    for name, value in model_server.env().items():
        monkeypatch.setenv(name, value)
    (tmp_path / "rows.csv").write_text(
        "name,input,expect_contains\n" + "".join(f"{n},{n},{n}\n" for n in "1234")
    )
    (tmp_path / "faq.yaml").write_text(
        "llm: {connection: openai, model: m}\ntests: [{file: rows.csv, min_pass_rate: 0.75}]"
    )
    assert (await run("1")).status == "passed"
    report = await run("12")
    assert (report.status, report.summary) == (
        "failed",
        "2 passed, 2 failed; rows.csv has 50% and needs 75%",
    )
    unfinished = report.datasets[0].model_copy(update={"passed": 1, "failed": 1})
    assert unfinished.standing == "1 of 4 passed and 1 failed, where 1 may fail"
    await run("", keyword="1")
    assert [result.name for result in (await run("", failed=True)).results] == ["2"]
    with pytest.raises(ConfigError, match="none to run again"):
        await run("", failed=True)


@pytest.mark.parametrize(
    ("price", "ran", "why"),
    [(1000, 3, "its limit on cost"), (None, 1, "scripted has no known price")],
)
async def test_a_limit_on_cost_ends_a_run_and_fails_it(model_server, price, ran, why):
    model_server.respond(lambda seen: Turn(seen.last))
    connection = model_server.connection(price_in_per_mtok=price, price_out_per_mtok=price)
    bundle = bundle_of({"tests": echo_cases(*"abcde")}, connection=connection)
    async with Runner(FakeHost()) as runner:
        suite = Suite(bundle, cases_of(bundle.spec))
        report = await run_suites([suite], "stage", TrialContext(runner), at_once=1, max_cost=0.04)
    assert (report.status, report.summary) == ("failed", f"{ran} passed, {5 - ran} not run")
    assert why in report.stopped and len(model_server.requests) == ran
    report.write_json(text := io.StringIO())
    assert json.loads(text.getvalue()) == report.whole().document()
    write_junit(report, xml := io.BytesIO())
    totals = ElementTree.fromstring(xml.getvalue()).attrib
    assert (totals["tests"], totals["errors"]) == (str(ran + 1), "1")


async def test_a_stopped_run_reports_the_cost_of_a_case_with_no_verdict(model_server):
    model_server.respond(lambda seen: Turn(seen.last))
    connection = model_server.connection(price_in_per_mtok=1000, price_out_per_mtok=2000)
    bundle = bundle_of({"tests": [{"input": "Hi", "repeat": 9}]}, connection=connection)
    async with Runner(FakeHost()) as runner:
        suite = Suite(bundle, cases_of(bundle.spec))
        report = await run_suites([suite], "stage", TrialContext(runner), at_once=1, max_cost=0.03)
    assert (report.summary, report.cost_usd) == ("1 not run", pytest.approx(0.04))


def test_only_an_edit_that_can_matter_makes_another_behaviour(model_server):
    def digest(price=1, **spec):
        connection = model_server.connection(price_in_per_mtok=price, price_out_per_mtok=1)
        bundle = bundle_of({"instructions": "Help."} | spec, connection=connection)
        return behaviours(bundle)[bundle.slug]

    idle = [{"channels": ["web"]}, {"tests": echo_cases("a")}, {"skills": [], "execution": {}}]
    idle += [{"instructions": "Help.\n"}, {"price": 2}, {"judge": {"model": "wise"}}]
    idle += [{"monitors": [{"name": "brief", "expect_regex": "^.{0,99}$"}]}]
    assert {digest(**edit) for edit in idle} == {digest()} == {digest(live_writes=False)}
    tool = {"type": "builtin", "name": "calculator"}
    assert digest(tools=[tool | {"stub": "4"}]) == digest(tools=[tool])
    assert len({digest(), digest(instructions="Guess."), digest(tools=[tool])}) == 3
