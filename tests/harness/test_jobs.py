"""What is the same for every CLI."""

import asyncio
import subprocess
import threading

import pytest

from greenroom.errors import GreenroomError
from greenroom.evals.context import TrialContext
from greenroom.models.messages import AssistantMessage, Text, UserMessage
from greenroom.runtime.call import Attachment, Call
from greenroom.runtime.served import job_log as log
from tests.support.command import until
from tests.support.evals import run_case
from tests.support.files import add_folder
from tests.support.harnesses import harness_bundle, harness_connection, shell, use_tool
from tests.support.jobs import run_job
from tests.support.model_server import Turn, call
from tests.support.sandboxes import Sleepers
from tests.support.served import Site, bundle_of


def run(command):
    return shell("codex", command)


async def test_the_diff_applies_and_the_result_is_json(codex, model_server, tmp_path):
    given = {"a.txt": "one\r\n", "gone.txt": "x\n", "é/b c.txt": "b", ".gitignore": "*.log\n"}
    model_server.script(
        run(
            "printf 'two\\r\\n' >a.txt; rm gone.txt; echo c >>é/b*; printf '\\0\\377' >new.bin; "
            "touch run.log; mkdir __pycache__; touch __pycache__/a; "
            "git init -q; git add -A; git commit -qm mine"
        ),
        "Done.",
    )

    result = await codex(files=given)

    assert result.files_changed == ["a.txt", "gone.txt", "new.bin", "é/b c.txt"]
    for path, text in given.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(text.encode())
    subprocess.run(["git", "apply"], input=result.diff.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "a.txt").read_bytes() == b"two\r\n"
    assert (tmp_path / "new.bin").read_bytes() == b"\0\xff"
    assert not (tmp_path / "gone.txt").exists()
    assert (result.tokens_in, result.tokens_out, result.cost_usd) == (20, 10, 0.04)
    assert result.logs == "".join(codex.log)


async def test_the_log_streams_and_a_cancel_ends_everything(codex, model_server):
    sleepers = Sleepers()
    model_server.script(run("printf 'early\\033[2J'"), run(sleepers.command))
    job = asyncio.create_task(codex())
    await until(sleepers.count)
    assert "  early\\x1b[2J\n> exec_command(sleep " in "".join(codex.log)

    job.cancel()
    with pytest.raises(asyncio.CancelledError):
        await job

    await until(lambda: not sleepers.count())
    assert [event.result.is_error for event in codex.events.of("tool_finished")] == [False, True]
    outcome = codex.events[-1].outcome
    assert (outcome.status, outcome.usage.input_tokens) == ("cancelled", 20)


async def test_a_cancel_ends_a_tool_call_before_the_run(codex, model_server):
    async with Site() as site:
        site.routes["/"] = lambda request: asyncio.Event().wait()
        model_server.script(use_tool("codex", "slow"))
        job = asyncio.create_task(codex(tools=[{"name": "slow", "url": site.url}]))
        await until(lambda: site.requests)
        job.cancel()
        await asyncio.wait([job])

    assert [event.type for event in codex.events[-2:]] == ["tool_finished", "run_finished"]


async def test_the_time_limit_hangs_up_on_the_model(codex, model_server, monkeypatch):
    monkeypatch.setattr("greenroom.runtime.served.jobs.TIMEOUTS_S", (1, 3600))
    model_server.script(Turn(text="Late.", hold=threading.Event()))

    job = await run_job(codex.runner, codex.bundle(), "stage", "Go", timeout_s=2)

    assert (job.status, job.error) == ("timeout", "the time limit of 2 s was reached")
    await until(lambda: all(seen.abandoned for seen in model_server.requests))


async def test_a_job_reaches_no_other_server_and_an_old_token_is_dead(codex, model_server):
    model_server.script(run("cat /proc/$PPID/environ | grep -a -o 'job-[0-9a-f]*' >token"), "Ok.")
    token = (await codex()).diff.split("+")[-1].strip()
    assert token.startswith("job-")
    probe = (
        "import http.client, socket\n"
        "proxy = http.client.HTTPConnection('127.0.0.1', 48080)\n"
        f"proxy.request('POST', '/v1/responses', '{{}}', {{'x-api-key': '{token}'}})\n"
        "print('old token:', proxy.getresponse().status)\n"
        f"print('direct:', socket.socket().connect_ex(('127.0.0.1', {model_server.port})) == 0)\n"
    )
    model_server.script(run("python3 probe.py"), "Ok.")

    result = await codex(files={"probe.py": probe})

    assert "old token: 401" in result.logs and "direct: False" in result.logs
    assert len(model_server.requests) == 4


async def test_a_dropped_stream_is_tried_again_and_told_once(codex, model_server, monkeypatch):
    monkeypatch.setenv("GREENROOM_MODEL_RETRIES", "1")
    model_server.script(Turn(text="Half an answer", then="drop"), "The answer.")

    result = await codex()

    assert (result.status, result.result) == ("passed", "The answer.")
    assert [event.text for event in codex.events.of("text_delta")] == ["The answer."]


async def test_a_rate_limit_keeps_its_kind_for_the_gateway(codex, model_server):
    model_server.respond(lambda seen: Turn(status=429, headers={"Retry-After": "7"}))

    answer = await codex.runner.run(codex.bundle(), "stage", Call([UserMessage.of("Go")]))

    assert (answer.status, answer.failure, answer.retry_after_s) == ("error", "rate_limit", 7)


async def test_a_model_that_says_nothing_is_a_failure(codex, model_server):
    model_server.script("")

    result = await codex()

    assert (result.status, result.error) == ("failed", "test/scripted gave only empty answers")


async def test_a_cli_that_dies_is_a_failure(codex, model_server):
    model_server.script(run("touch begun; kill -9 $PPID"))

    result = await codex()

    assert (result.status, result.files_changed) == ("failed", ["begun"])
    assert "codex failed: it exited with 137" in result.error


async def test_a_conversation_and_its_attachments_become_the_task(codex, model_server):
    model_server.script(run("cat attachments/*"), "Seen.")
    said = [UserMessage.of("First"), AssistantMessage((Text("Reply"),)), UserMessage.of("Second")]
    files = [Attachment("../a.txt", "text/plain", "b25l"), Attachment("a.txt", "", "dHdv")]

    answer = await codex.runner.run(codex.bundle(), "stage", Call(said, "Be brief.", files=files))

    first, second = model_server.requests
    assert "<assistant>\nReply\n</assistant>\n\nThe task now:\n\nSecond" in first.last
    assert first.last.endswith("Attached: attachments/a.txt, attachments/2-a.txt")
    assert any("Be brief." in text for _, text in first.entries)
    assert "twoone" in second.last
    assert answer.added[-1].text == answer.text == "Seen."


@pytest.mark.parametrize(
    "file", [("a\0b", "b25l"), ("x" * 300, "b25l"), ("a", "é"), ("\ud800", "=a")]
)
async def test_an_attachment_that_cannot_be_a_file_is_an_error(codex, model_server, file):
    call = Call([UserMessage.of("Go")], files=[Attachment(file[0], "", file[1])])

    answer = await codex.runner.run(codex.bundle(), "stage", call)

    assert (answer.status, model_server.requests) == ("error", [])
    assert "attachment" in answer.reason


async def test_it_works_as_a_sub_agent(codex, model_server):
    coder = {"harness": {"id": "codex", "connection": "test"}}
    connection = harness_connection("codex", model_server)
    bundle = bundle_of({"sub_agents": ["coder"]}, connection=connection, agents={"coder": coder})
    model_server.script(call("ask_coder", message="Write it"), "Written.", "The coder wrote it.")

    answer = await codex.runner.run(bundle, "stage", Call([UserMessage.of("Go")]))

    _, job, last = model_server.requests
    assert job.last == "Write it" and "Written." in last.last
    assert (answer.text, answer.usage.input_tokens) == ("The coder wrote it.", 30)


async def graded(jobs, case, **spec):
    bundle = jobs.bundle(tests=[{"input": "Go", **case}], **spec)
    return await run_case(bundle, "stage", bundle.spec.cases[0], TrialContext(jobs.runner))


async def test_it_works_on_a_fixture_with_no_check(codex, model_server):
    store = codex.runner.files
    patch = store.add(b"--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-safe()\n+unsafe()\n")
    workspace = {"dir": add_folder(store, {"app.py": "safe()\n"}), "patch": patch}
    model_server.script(shell("codex", "git --no-pager show"), "It is unsafe.")

    result = await graded(codex, {"workspace": workspace, "expect_contains": "unsafe"})

    assert result.status == "passed", result.detail
    assert "+unsafe()" in model_server.requests[-1].last
    assert result.trials[0].workspace.files_changed == []


async def test_a_case_stubs_and_expects_its_tools(codex, model_server):
    model_server.script(use_tool("codex", "send_mail"), "Sent.")
    async with Site() as site:
        case = {"stubs": {"send-mail": "queued"}, "expect_tools": ["send-mail"]}
        result = await graded(codex, case, tools=[{"name": "send-mail", "url": site.url}])

    assert result.status == "passed", result.detail
    assert "queued" in model_server.requests[-1].last and not site.requests


async def test_its_tools_act_for_the_end_user(codex, model_server):
    model_server.script(use_tool("codex", "orders"), "Found.")
    async with Site() as site:
        tools = [{"name": "orders", "url": f"{site.url}/{{caller.user}}"}]
        await graded(codex, {"user": "customer-17"}, tools=tools)

    assert [request.path for request in site.requests] == ["/customer-17"]


async def test_the_turns_of_a_case_share_a_workspace_and_answer_approvals(codex, model_server):
    model_server.script(run("echo kept >a"), "Noted.", run("cat a"), use_tool("codex", "pay"), "Ok")
    turns = [{"input": "Note"}, {"input": "Pay", "expect_calls": ["pay"], "expect_regex": "^Ok$"}]
    tools = [{"name": "pay", "url": "https://shop.example.com", "stub": "paid"}]
    case = {
        "input": None,
        "turns": turns,
        "approvals": {"pay": "allow"},
        "expect_approvals": ["pay"],
    }

    result = await graded(codex, case, tools=tools, permissions={"ask": ["pay"]})

    assert result.status == "passed", result.detail
    assert "kept" in model_server.requests[-2].last and "paid" in model_server.requests[-1].last


async def test_editing_a_protected_file_fails_and_hidden_files_stay_hidden(codex, model_server):
    model_server.script(run("ls; echo true >check.sh"), "Fixed.")
    workspace = {"files": {"check.sh": "false"}, "check": "sh check.sh", "hidden": {"key.txt": ""}}

    result = await graded(codex, {"workspace": {**workspace, "protected": ["check.sh"]}})

    assert result.status == "failed" and "check.sh" in result.detail
    listing = model_server.requests[-1].last
    assert "check.sh" in listing and "key.txt" not in listing


async def test_max_rounds_bounds_a_workspace_case(codex, model_server):
    model_server.respond(lambda seen: run("true"))

    result = await graded(codex, {"workspace": {"check": "false", "max_rounds": 1}})

    assert (result.status, len(model_server.requests)) == ("failed", 2)


async def test_an_api_failure_makes_a_case_an_error(codex, model_server):
    model_server.respond(lambda seen: Turn(status=500))

    assert (await graded(codex, {"workspace": {"check": "true"}})).status == "error"


async def test_an_empty_connection_is_the_mock(runner):
    result = await run_job(runner, bundle_of({"harness": {"id": "hermes"}}), "stage", "Echo me")

    assert (result.status, result.diff) == ("passed", "")
    assert "Echo me" in result.result


async def test_a_missing_cli_says_how_to_install_it(runner, model_server):
    result = await run_job(runner, harness_bundle("codex", model_server), "stage", "Go")

    assert result.status == "failed" and "`greenroom harness install codex`" in result.error


async def test_with_no_sandbox_nothing_runs(codex, model_server, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    result = await codex()

    assert (result.status, model_server.requests) == ("failed", [])
    assert "There is no sandbox" in result.error


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"task": " "}, "task is empty"),
        ({"task": "x" * 500_001}, "500,000"),
        ({"timeout_s": float("nan")}, "from 5 to 86400"),
        ({"files": {"../a": ""}}, "'../a' must be the relative path"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        ({"files": {"a": "x" * 3_000_000}}, "2048 KB"),
        ({"files": {"a": "\ud800"}}, "not text"),
        ({"bundle": bundle_of({}), "files": {"a": ""}}, "no workspace for `files`"),
    ],
)
async def test_a_bad_job_is_refused(runner, job, words):
    usual = {"bundle": bundle_of({"harness": {"id": "codex"}}), "env": "stage", "task": "Go"}
    with pytest.raises(GreenroomError, match=words):
        await run_job(runner, **usual | job)


def test_the_log_is_bounded():
    heard = []
    full = log.JobLog(heard.append)
    for _ in range(3):
        full.write("x" * (log.MAX_CHARACTERS - 1))

    assert full.text == "".join(heard)
    assert full.text == "x" * log.MAX_CHARACTERS + "\n[The log is full. The job goes on.]\n"
