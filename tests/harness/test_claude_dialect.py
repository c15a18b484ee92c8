"""Our hooks' input in Claude Code's dialect, beside what the real Claude Code gives its own."""

import json
from dataclasses import replace

from greenroom.policy.modes import Mode
from greenroom.runtime.harness.clis import CLIS
from tests.support.harnesses import harness_bundle, use_harnesses
from tests.support.jobs import run_job
from tests.support.model_server import call, say
from tests.support.sessions import run

EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
    *("SubagentStart", "SubagentStop", "Stop"),
)
EDIT = {"old_string": "one", "new_string": "uno"}
GREP = {"pattern": "UNO", "glob": "*.txt", "output_mode": "content"}
CHILD = {"description": "Look", "prompt": "CHILD"}
# The same work, as each product's model asks for it.
STEPS = [
    (call("Read", file_path="/workspace/a.txt", limit=5), call("ReadFile", path="a.txt", limit=5)),
    (call("Edit", file_path="/workspace/a.txt", **EDIT), call("EditFile", path="a.txt", **EDIT)),
    (
        call("Write", file_path="/workspace/b", content="x"),
        call("WriteFile", path="b", content="x"),
    ),
    (call("Bash", command="echo hi", timeout=9000),) * 2,
    (call("Bash", command="exit 3"),) * 2,
    (call("Read", file_path="/workspace/gone"), call("ReadFile", path="gone")),
    (call("Glob", pattern="*.txt"), call("GlobSearch", pattern="*.txt")),
    (call("Grep", **GREP, **{"-i": True}), call("GrepSearch", **GREP, ignore_case=True)),
    (call("Skill", skill="plain", args="q"), call("Skill", name="plain", arguments="q")),
    (
        call("Agent", **CHILD, subagent_type="general-purpose", run_in_background=False),
        call("Task", **CHILD, background=False),
    ),
]
FILES = {"a.txt": "one\ntwo\n", ".claude/commands/plain.md": "Do it."}
EACH_ITS_OWN = {
    "session_id",
    "transcript_path",
    "tool_use_id",
    "agent_id",
    "agent_transcript_path",
    "error",
}
# What docs/reference/hooks.md says that we leave out.
LEFT_OUT = {
    "prompt_id",
    "effort",
    "model",
    "context_window",
    "duration_ms",
    "background_tasks",
    "session_crons",
}


def follow(server, turns):
    def respond(seen):
        is_child = any(text.strip().endswith("CHILD") for text in seen.user_texts[:3])
        return say("looked") if is_child else turns.pop(0) if turns else say("end")

    server.respond(respond)


def hooks(**fields):
    hook = {"type": "command", "command": "cat >> heard.jsonl", **fields}
    return {event: [{"hooks": [hook]}] for event in EVENTS}


def with_searches(cli):
    """It offers Glob and Grep only when they are named."""

    def launch(options):
        usual = cli.launch(options)
        return replace(usual, arguments=[*usual.arguments, "--allowedTools=Glob,Grep"])

    return replace(cli, launch=launch)


def is_part_of(ours, theirs):
    if not isinstance(ours, dict):
        return ours == theirs
    return all(key in theirs and is_part_of(value, theirs[key]) for key, value in ours.items())


async def test_a_hook_reads_here_what_it_reads_in_claude_code(repo, model, runner, monkeypatch):
    follow(model, [step for _, step in STEPS])
    for name, text in FILES.items():
        repo.write(name, text)
    repo.settings(hooks=hooks(dialect="claude"))
    await run(repo.path, trust=True, mode=Mode.BYPASS)
    heard_here = repo.read("heard.jsonl").replace(str(repo.path), "/workspace").splitlines()

    use_harnesses(monkeypatch, "claude-code")
    monkeypatch.setitem(CLIS, "claude-code", with_searches(CLIS["claude-code"]))
    follow(model, [step for step, _ in STEPS])
    files = FILES | {".claude/settings.json": json.dumps({"hooks": hooks()})}
    bundle = harness_bundle("claude-code", model)
    job = await run_job(runner, bundle, "stage", "go", files, None, lambda event: None)
    heard_there = [line[1:] for line in job.diff.splitlines() if line.startswith('+{"session_id"')]

    assert len(heard_here) == len(heard_there) == 5 + 2 * len(STEPS)
    for ours, theirs in zip(map(json.loads, heard_here), map(json.loads, heard_there), strict=True):
        assert theirs.keys() - ours.keys() <= LEFT_OUT
        response = theirs.pop("tool_response", None)
        if ours.get("tool_name") == "Agent" and response:  # Our report has a line before it.
            report = ours["tool_response"].pop("content")[0]["text"]
            assert report.endswith(response["content"][0]["text"])
        assert is_part_of(ours.get("tool_response"), response), (ours, response)
        shared = theirs.keys() - LEFT_OUT - EACH_ITS_OWN
        assert {key: ours[key] for key in shared} == {key: theirs[key] for key in shared}
