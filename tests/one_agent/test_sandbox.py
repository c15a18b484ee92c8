"""What `sandbox` gives a tested or served agent, and what it keeps from it."""

import asyncio
import base64

import pytest

import greenroom
from greenroom.models.messages import UserMessage
from greenroom.models.model import ToolSpec
from greenroom.runtime.call import Attachment, Call, CallWorkspace
from greenroom.runtime.served.runner import Runner
from greenroom.runtime.services import Limits
from greenroom.runtime.thread import Thread
from greenroom.sandbox import backends
from greenroom.sandbox.errors import SandboxError
from tests.support.evals import FIXED, need_sandbox, result_of, statistics_case
from tests.support.model_server import Turn, call, say
from tests.support.served import FakeHost, Site, bundle_of
from tests.support.sessions import calls, play, seen_by, task


@pytest.fixture
def serve(model):
    async def serve(spec, limits=None, catalog=None, **asked):
        connection = model.connection(**(catalog or {}).pop("prices", {}))
        bundle = bundle_of({"sandbox": True, **spec}, connection=connection, **(catalog or {}))
        async with Runner(FakeHost(), allow_hosts=["127.0.0.1"], limits=limits) as runner:
            return await runner.run(bundle, "prod", Call([UserMessage.of("go")], **asked))

    return serve


@pytest.fixture
def opened_sandboxes(monkeypatch):
    opened, real = [], backends.open_sandbox

    async def noting(*args, **options):
        opened.append(await real(*args, **options))
        return opened[-1]

    monkeypatch.setattr(backends, "open_sandbox", noting)
    return opened


async def test_an_agent_that_calls_no_workspace_tool_starts_no_sandbox(
    serve, model, opened_sandboxes
):
    model.script(call("TodoWrite", todos=[]), call("calculator", expression="1+1"), "two")
    answer = await serve({"tools": [{"type": "builtin", "name": "calculator"}]})
    assert (answer.text, opened_sandboxes) == ("two", [])
    assert {"Bash", "ReadFile", "Task", "calculator"} <= set(model.requests[0].tools)


async def test_it_reaches_neither_the_hosts_files_nor_its_network(
    serve, model, tmp_path, opened_sandboxes
):
    need_sandbox()
    (private := tmp_path / "private.txt").write_text("of the host")
    async with Site() as site:
        model.script(
            call("ReadFile", path=str(private)),
            call("Bash", command=f"cat {private}; exec 3<>/dev/tcp/127.0.0.1/{site.port}"),
            call("WebFetch", url=site.url),
            call("WriteFile", path=str(private), content="changed"),
            "done",
        )
        await serve({})
    read, shell, fetch, _ = model.requests[-1].results
    assert "No such file" in read and "No such file" in shell and "refused" in shell
    assert "may not reach 127.0.0.1" in fetch
    assert (site.requests, private.read_text()) == ([], "of the host")
    assert [sandbox.closed for sandbox in opened_sandboxes] == [True]


async def test_each_call_has_a_sandbox_of_its_own(serve, model):
    need_sandbox()
    model.script(call("Bash", command="echo 1 > a"), "ok", call("Bash", command="ls"), "ok")
    await serve({})
    await serve({})
    assert model.requests[-1].results == ["(no output)"]


async def test_subagents_of_both_tools_work_in_the_same_sandbox(serve, model, opened_sandboxes):
    need_sandbox()
    play(
        model,
        go=[
            calls(task("write", "writer")),
            call("ask_reader", message="read"),
            calls(task("list")),
            "done",
        ],
        write=[call("WriteFile", path="a.txt", content="shared"), "written"],
        read=[call("ReadFile", path="a.txt"), lambda seen: seen.results[0]],
        list=[call("Bash", command="ls"), lambda seen: seen.results[0]],
    )
    tools = ["Task(writer, default)", "Read", "Write", "Bash"]
    spec = {"sub_agents": ["reader"], "permissions": {"tools": tools}}
    await serve(spec, catalog={"agents": {"writer": {}, "reader": {}}})
    _, read, listed = seen_by(model, "go")[-1].results
    assert ("shared" in read, "a.txt" in listed, len(opened_sandboxes)) == (True, True, 1)
    assert "Task" not in seen_by(model, "write")[0].tools


async def test_it_has_no_limit_on_turns_but_its_own(serve, model):
    def working(seen):
        step = call("TodoWrite", todos=[{"content": f"step {seen.turn}"}])
        return step if seen.turn < 45 else say("done")

    model.respond(working)
    assert ((answer := await serve({})).status, answer.turns) == ("done", 46)
    limited = await serve({"execution": {"max_turns": 42}})
    assert (limited.limit, limited.turns) == ("turns", 42)


@pytest.mark.parametrize(
    ("prices", "settings", "turns"),
    [
        ({"price_in_per_mtok": 1, "price_out_per_mtok": 0}, True, 3),
        ({"price_in_per_mtok": 1, "price_out_per_mtok": 0}, {"max_cost_usd": 5}, 2),
        ({}, True, 5),
    ],
)
async def test_cost_bounds_a_run_and_tokens_do_where_no_price_is_known(
    serve, model, prices, settings, turns
):
    def spending(seen):
        step = call("TodoWrite", todos=[{"content": f"step {seen.turn}"}])
        return Turn(calls=step.calls, usage=(4_000_000, 0))

    model.respond(spending)
    spec = {"sandbox": settings, "execution": {"compact": False}}
    answer = await serve(spec, catalog={"prices": prices})
    assert (answer.status, answer.limit, answer.turns) == ("limit", "cost", turns)


async def test_a_sandbox_that_cannot_start_ends_the_run_and_is_no_verdict(
    serve, model, monkeypatch
):
    monkeypatch.setenv("PATH", "/nowhere")
    model.respond(
        lambda seen: say("I managed without") if seen.turn else call("Bash", command="ls")
    )
    answer = await serve({})
    assert (answer.status, answer.failure, "bubblewrap" in answer.reason) == (
        *("error", "unavailable", True),
    )
    result = await result_of(model, {"input": "go"}, spec={"sandbox": True})
    assert result.status == "error"


async def test_a_deploy_says_that_there_is_no_sandbox(model, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    bundle = bundle_of({"sandbox": True}, connection=model.connection())
    async with Runner(FakeHost()) as runner:
        assert "bubblewrap" in "".join(await runner.warnings(bundle, "prod"))


async def test_calls_wait_for_a_place_among_the_sandboxes(model, opened_sandboxes):
    need_sandbox()
    at_once = []

    def respond(seen):
        at_once.append(sum(not sandbox.closed for sandbox in opened_sandboxes))
        return say("done") if seen.turn else call("Bash", command="true")

    model.respond(respond)
    bundle = bundle_of({"sandbox": True}, connection=model.connection())
    async with Runner(FakeHost(), limits=Limits(sandboxes=1)) as runner:
        asked = Call([UserMessage.of("go")])
        answers = await asyncio.gather(*(runner.run(bundle, "prod", asked) for _ in range(3)))
    assert ([answer.text for answer in answers], max(at_once)) == (["done"] * 3, 1)


async def test_a_sandbox_that_is_closed_while_it_waits_keeps_no_place():
    need_sandbox()
    async with Runner(FakeHost(), limits=Limits(sandboxes=1)) as runner:
        first, second, third = (
            runner.sandbox(bundle_of({}), "prod", CallWorkspace(), Thread(print)) for _ in range(3)
        )
        async with first:
            await first.open()
            waiting = asyncio.create_task(second.open())
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            await second.aclose()
        with pytest.raises(SandboxError, match="before its sandbox was ready"):
            await waiting
        async with third:
            assert (await third.run("echo in")).stdout == "in\n"


async def test_an_attachment_is_a_file_in_its_workspace(serve, model):
    need_sandbox()
    model.script(call("ReadFile", path="attachments/a.csv"), "done")
    await serve({}, files=[Attachment("a.csv", "text/csv", base64.b64encode(b"1,2").decode())])
    assert "attachments/a.csv" in model.requests[0].last
    assert "1,2" in model.requests[1].results[0]


async def test_it_takes_a_callers_tools_only_when_its_file_asks(serve, model):
    model.script("no", "yes")
    sent = [ToolSpec(name, "", {"type": "object"}) for name in ("confirm", "Bash")]
    await serve({}, client_tools=sent)
    await serve({"llm": {"client_tools": True}}, client_tools=sent)
    without, with_them = (request.tools for request in model.requests)
    assert with_them == [*without, "confirm"]


async def test_a_code_evaluation_uses_its_real_tools(model):
    need_sandbox()
    turns = (
        call("WriteFile", path="calc.py", content=""),
        call("ReadFile", path="calc.py"),
        call("WriteFile", path="calc.py", content=FIXED),
        call("Bash", command="git diff"),
        "ok",
    )
    result = await result_of(model, statistics_case(), *turns, spec={"sandbox": True})
    assert (result.status, "write_file" in model.requests[0].tools) == ("passed", False)
    refused, *_, diff = model.requests[-1].results
    assert "ReadFile first" in refused and "+    return mean(" in diff


async def test_a_skill_comes_with_its_files_and_its_shell_blocks(project, model):
    need_sandbox()
    project.write(".agents/skills/lint/SKILL.md", "---\ndescription: Lints\n---\nOn !`pwd`, lint.")
    project.write(".agents/skills/lint/run.sh", "#!/bin/sh\necho linted").chmod(0o755)
    project.agent("linter", sandbox="true", tests=[{"input": "go", "expect_contains": "linted"}])

    def respond(seen):
        if seen.turn == 1:
            folder = seen.last.split()[4]
            return call("Bash", command=f"{folder}/run.sh")
        return say(seen.last) if seen.turn else call("Skill", name="lint")

    model.respond(respond)
    assert (await greenroom.run_tests("linter")).summary == "1 passed"
    assert "On /workspace, lint." in model.requests[1].last


async def test_it_is_told_once_that_a_background_command_has_ended(serve, model):
    def until_told(seen):
        return "told" if seen.user_texts[1:] else call("Bash", command=f"sleep 0.0{seen.turn}")

    need_sandbox()
    play(model, go=[call("Bash", command="exit 3", background=True), until_told])
    assert (await serve({})).text == "told"
    (report,) = model.requests[-1].user_texts[1:]
    assert "bash_1 (exit 3) ended with exit status 3" in report
