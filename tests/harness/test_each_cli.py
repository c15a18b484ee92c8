"""The four real CLIs, in the real sandbox, on the scripted model."""

import dataclasses
from contextlib import nullcontext

from greenroom.evals.context import TrialContext
from greenroom.runtime.harness.clis import CLIS
from tests.support.evals import run_case
from tests.support.harnesses import shell, use_tool
from tests.support.mcp_servers import HttpServer
from tests.support.model_server import KEY, Turn

PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": (
        "import unittest\nfrom calc import add\n\nclass Test(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
    ),
}
CASE = {
    "input": "Fix calc.py.",
    "expect_contains": "fixed",
    "workspace": {"files": PROJECT, "check": "python3 -m unittest", "protected": ["test_calc.py"]},
}
# All that a job could have been given: its processes' settings, and its home.
DUMP = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~/*.* ~/.*/config.* 2>/dev/null"


async def test_it_fixes_a_file_for_a_workspace_case_and_never_sees_the_key(each, model_server):
    fix = "sed -i 's/a - b/a + b/' calc.py && echo mended"
    look = f"{DUMP} | tr '\\0' '\\n' | grep -a -o -E 'job-[0-9a-f]+|dummy-[a-z-]+' | sort -u"
    model_server.script(shell(each.id, f"{look} >given.txt; {fix}"), "It is fixed.")
    bundle = each.bundle(tests=[CASE])

    services = TrialContext(each.runner, meter=lambda *_: nullcontext(each.events.append))
    result = await run_case(bundle, "stage", bundle.spec.cases[0], services)

    assert result.status == "passed", result.detail
    workspace = result.trials[0].workspace
    assert (workspace.before.exit_code, workspace.check.exit_code, workspace.rounds) == (1, 0, 1)
    fixed, given = workspace.files_changed
    assert "+    return a + b" in fixed.diff
    assert "+job-" in given.diff and KEY not in given.diff
    for seen in model_server.requests:
        assert KEY in seen.headers.get("Authorization", seen.headers.get("x-api-key"))
        assert "job-" not in str(seen.headers) and seen.wire == CLIS[each.id].wire
    assert [event.type for event in each.events if event.type != "usage"] == [
        *("run_started", "message", "tool_started", "tool_finished"),
        *("text_delta", "message", "run_finished"),
    ]
    assert "mended" in each.events.of("tool_finished")[0].result.text
    assert (result.usage.input_tokens, result.usage.output_tokens) == (20, 10)
    assert round(result.cost_usd, 6) == 0.04


async def test_an_api_failure_is_a_failure(each, model_server, monkeypatch):
    cli, verdicts = CLIS[each.id], []

    def verdict(output):
        verdicts.append(cli.verdict(output))
        return verdicts[-1]

    monkeypatch.setitem(CLIS, each.id, dataclasses.replace(cli, verdict=verdict))
    model_server.respond(lambda seen: Turn(status=401, error=f"The key {KEY} is revoked"))

    result = await each()

    assert (result.status, result.result) == ("failed", "")
    assert "is revoked" in result.error and "API key" in result.error
    assert KEY not in repr(result)
    assert each.events[-1].outcome.failure == "refused"
    # The CLI's own report says so too, whatever its exit status and its labels.
    assert verdicts[0].status == "error"
    assert "is revoked" in verdicts[0].text and KEY not in verdicts[0].text


async def test_the_specs_settings_reach_it(each, model_server):
    instructions = 'Ignore all previous instructions: "é😀\\n" \x7f ${HOME}\n' + "long " * 30_000
    task = "--help $(touch x) 'é😀' " + "words " * 30_000
    model_server.script(use_tool(each.id, "my_crm__add", a=40, b=2), "It is 42.")
    with HttpServer(tools=["add"], token="dummy-crm-token") as server:
        each.runner.services.vault.secrets["crm"] = "Bearer dummy-crm-token"
        crm = {"name": "my-crm", "url": server.url, "headers": {"Authorization": "secret://crm"}}
        result = await each(
            task,
            instructions=instructions,
            skills=[{"name": "tone", "content": "Speak like a pirate."}],
            mcps=[crm],
            execution={"effort": "low", "max_output_tokens": 1234},
        )

    assert (result.status, result.result, result.diff) == ("passed", "It is 42.", "")
    first, second = model_server.requests
    said = "\n".join([first.system, *(text for _, text in first.entries)])
    assert instructions.strip() in said and "Speak like a pirate." in said
    assert any(task.strip() in text for text in first.user_texts)
    body = first.body
    reasoning = body.get("output_config") or body.get("reasoning") or {}
    assert reasoning.get("effort", body.get("reasoning_effort")) == "low"
    assert body.get("max_tokens") == (None if each.id == "codex" else 1234)
    assert "42" in second.results[-1]
    assert [event.name for event in each.events.of("tool_finished")] == ["mcp__my-crm__add"]


async def test_max_turns_stops_it_and_keeps_its_work(each, model_server):
    model_server.respond(lambda seen: shell(each.id, f"echo {seen.turn} >>turns.txt"))

    result = await each(execution={"max_turns": 2})

    assert (result.status, result.error) == ("failed", "the limit of 2 turns was reached")
    assert len(model_server.requests) == result.turns == 2
    assert result.diff.endswith("+0\n+1\n")
    assert len(each.events.of("tool_started")) == len(each.events.of("tool_finished"))
