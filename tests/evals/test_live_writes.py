"""What keeps a test from changing production, and from passing without its tools."""

import pytest

from greenroom.agents.spec.live_writes import live_writes
from greenroom.evals.context import TrialContext
from greenroom.models.messages import UserMessage
from greenroom.runtime.call import Call
from greenroom.runtime.served.runner import Runner
from tests.support.evals import result_of, run_case
from tests.support.mcp_servers import HttpServer
from tests.support.model_server import call, say
from tests.support.served import FakeHost, Site, bundle_of

GO = {"input": "Go"}
CLOSED = {"live_writes": False}


@pytest.fixture
async def site():
    async with Site() as site:
        yield site


def refund(site, **fields):
    return {"tools": [{"name": "refund", "method": "POST", "url": site.url, **fields}]}


@pytest.mark.parametrize(("lead", "clerk"), [(CLOSED, {}), ({}, CLOSED)])
async def test_a_subagents_live_write_is_refused(model_server, site, lead, clerk):
    turns = call("ask_clerk", message="Go"), call("refund"), "No luck.", "Done."
    spec, agents = {"sub_agents": ["clerk"]} | lead, {"clerk": refund(site) | clerk}
    result = await result_of(model_server, GO, *turns, spec=spec, agents=agents)
    assert (result.status, site.requests) == ("error", [])
    assert "`live_writes: false` refused the call" in result.detail


async def test_stage_is_written_to_and_only_tests_use_a_stub(model_server, site):
    staged = refund(site, stage={"url": f"{site.url}/stage"}) | CLOSED
    assert (await result_of(model_server, GO, call("refund"), "Done.", spec=staged)).passed
    bundle = bundle_of(refund(site, stub="ok") | CLOSED, connection=model_server.connection())
    model_server.script(call("refund"), "Done.")
    async with Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        await runner.run(bundle, "stage", Call([UserMessage.of("Go")]))
    assert [request.path for request in site.requests] == ["/stage", "/"]


@pytest.mark.parametrize(
    ("own", "more", "status"), [({"stub": 1}, {}, "passed"), ({}, CLOSED, "error")]
)
async def test_the_other_side_of_a_comparison_is_as_safe(model_server, site, own, more, status):
    connection = model_server.connection()
    old = bundle_of(refund(site), connection=connection)
    new = bundle_of(refund(site, **own) | more | {"tests": [GO]}, connection=connection)
    assert all(write.refused for write in live_writes(old, new))
    model_server.script(call("refund"), "Done.")
    async with Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        result = await run_case(old, "stage", new.spec.cases[0], TrialContext(runner), author=new)
    assert (result.status, site.requests) == (status, [])


async def test_an_mcp_server_is_only_read_and_must_be_there(model_server, tmp_path):
    async def result(case, *turns):
        model_server.script(*turns)
        tests = bundle_of({"tests": [GO | case]}).spec.cases
        return await run_case(bundle, "stage", tests[0], TrialContext(runner))

    async with Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        with HttpServer(tools=["echo", "save"]) as server:
            spec = {"mcps": [{"name": "crm", "url": server.url}]} | CLOSED
            bundle = bundle_of(spec, connection=model_server.connection())
            echo = call("mcp__crm__echo", text="a")
            assert (await result({}, echo, "Done.")).passed
            saved = await result({}, call("mcp__crm__save", path=f"{tmp_path}/a", text=""), "Done.")
            assert saved.status == "error" and not (tmp_path / "a").exists()
            misspelt = await result({"expect_no_calls": ["mcp__crm__safe"]})
            assert "Did you mean 'mcp__crm__save'?" in misspelt.detail
        gone = await result({})  # although the runner still holds its tools
        assert gone.status == "error" and "MCP server crm could not be reached" in gone.detail

        with server:
            assert (await result({}, "Back.")).passed
            model_server.respond(
                lambda seen: say("Done.") if seen.results else server.stop() or echo
            )
            lost = await result({})
        assert lost.status == "error" and "could not reach its server" in lost.detail

    team = {"spec": {"sub_agents": ["clerk"]}, "agents": {"clerk": {"mcps": spec["mcps"]}}}
    model_server.respond(
        lambda seen: call("ask_clerk", message="?") if seen.last == "Ask" else say("Ok")
    )
    assert (await result_of(model_server, GO, **team)).passed
    asked = await result_of(model_server, {"input": "Ask"}, **team)
    assert asked.status == "error" and "MCP server crm could not be reached" in asked.detail
