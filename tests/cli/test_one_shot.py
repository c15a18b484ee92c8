import json
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from tests.support.command import wait_until
from tests.support.model_server import WIRES, Call, Turn, call
from tests.support.sessions import calls, play, task

BYPASS = ("--permission-mode", "bypass-permissions")


def sleeper(name):
    """A command that leaves a detached grandchild, whose pid it writes down."""
    script = f"import os; os.setsid(); open('{name}.pid', 'w').write(str(os.getpid())); "
    return f'python -c "{script}import time; time.sleep(600)" & wait'


def sleepers(repo, count):
    def pids():
        texts = [file.read_text() for file in repo.path.glob("*.pid")]
        return [int(text) for text in texts] if len(texts) == count and all(texts) else None

    return [psutil.Process(pid) for pid in wait_until(pids)]


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("wire", WIRES)
def test_a_markdown_agent_fixes_a_failing_test(repo, greenroom, model_server, wire):
    repo.write("calc.py", "def add(a, b):\n    return a - b\n")
    test = "import unittest, calc\nclass T(unittest.TestCase):\n"
    repo.write("test_calc.py", f"{test}    def test(self): assert calc.add(2, 2) == 4\n")
    repo.agent("fixer", "You fix tests.", tools="ReadFile, EditFile, Bash", effort="high")
    repo.commit()
    check = call("Bash", command="python -B -m unittest")
    model_server.validate = True
    model_server.script(
        Turn("Looking.", [Call("ReadFile", {"path": "test_calc.py"}), *check.calls], "Read first."),
        call("EditFile", path="calc.py", old_string="a - b", new_string="a + b"),
        check,
        "Fixed add.",
    )
    rule = ("--allowedTools", "Bash(python -B -m unittest)")
    done = greenroom("code", "--agent", "fixer", "-p", "fix it", *rule, env=model_server.env(wire))
    assert done.stdout == "Fixed add.\n"
    assert "→ EditFile(calc.py)" in done.stderr and "greenroom code --resume " in done.stderr
    last = model_server.requests[-1]
    assert last.wire == wire and last.system.rstrip().endswith("You fix tests.")
    read, failing, _, passing = last.results
    assert "calc.add(2, 2)" in read and "FAILED" in failing and "OK" in passing
    assert repo.git("status", "--short") == "M calc.py"


def test_json_has_denials_tasks_and_usage(repo, greenroom, model):
    repo.agent("scout", skills="missing")
    play(model, go=[calls(task("look", "scout")), "end"], look=[call("Bash", command="make"), "no"])
    done = greenroom("code", "-p", "go", "-o", "json")
    result = done.json
    assert (result["status"], result["message"], result["iterations"]) == ("done", "end", 2)
    usage = {"prompt_tokens": 40, "completion_tokens": 20, "total_tokens": 60, "cost_usd": None}
    assert result["usage"] == usage
    assert [(d["tool"], d["rules"]) for d in result["denials"]] == [("Bash", ["Bash(make)"])]
    assert "--allowedTools 'Bash(make)'" in done.stderr and "failed" not in done.stderr
    assert done.stderr.count("needs approval") == 1
    (scout,) = result["tasks"]
    assert scout == {
        "id": "task-1",
        "type": "scout",
        "description": "look",
        "status": "done",
        "notes": ["skills not preloaded (unknown or not model-invocable): missing"],
        "worktree": None,
        "branch": None,
        "report": "no",
        "parent": None,
        "usage": {**usage, "prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30},
    }


def test_stream_json_is_one_event_a_line(greenroom, model):
    model.script(Turn(["a\u2028", "b"]))
    lines = greenroom("code", "-p", "go", "-o", "stream-json").stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert [event["text"] for event in events if event["type"] == "text_delta"] == ["a\u2028", "b"]
    assert [events[0]["type"], events[-1]["type"]] == ["run_started", "result"]


def test_the_prompt_is_the_initial_one_then_the_flag_then_the_pipe(repo, greenroom):
    repo.agent("a", initialPrompt="First.")
    done = greenroom("code", "mock", "--agent", "a", "-p", "Second.", input="\ufeffThird.\r\n")
    assert done.stdout == "[mock] First.\n\nSecond.\n\nThird.\n"


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["-p", "hi"], "greenroom init"),
        (["mock", "-p", " "], "the prompt is empty"),
        (["mock", "-p", "hi", "--agent", "nobody"], "Available: scout"),
        (["mock", "-p", "hi", "--timeout", "soon"], "not a duration"),
        (["mock", "-p", "hi", "--max-cost", "nan"], "above 0"),
        (["mock", "-p", "hi", "--allowedTools", "Bash(oops"], "cannot read the rule"),
        (["mock", "-p", "hi", "--agents", "{"], "--agents"),
        (["mock", "-p", "hi", "-m", "other"], "two models"),
        (["mock", "-o", "json"], "Add -p"),
        (["-p", "--no-tools", "review my last commit"], "directly after -p"),
        (["mock", "-p", "hi", "--resume", ""], "empty id"),
        (["mock", "-p", "--typo"], "No such option"),
    ],
)
def test_bad_usage_exits_2_and_says_what_to_do(repo, greenroom, args, says):
    repo.agent("scout")
    done = greenroom("code", *args, status=2)
    assert says in done.stderr and done.stdout == ""


def test_a_failed_model_exits_1(greenroom, model):
    look = Turn("Let me look.", [Call("ReadFile", {"path": "README.md"})])
    model.script(*[look, Turn(status=401, error="wrong key")] * 2)
    assert greenroom("code", "-p", "go", status=1).stdout == ""
    done = greenroom("code", "-p", "go", "-o", "json", status=1)
    assert done.json["status"] == "error" and "wrong key" in done.json["message"]


def own_connection(repo, model, **fields):
    repo.settings(connections={"own": {"protocol": "openai", "base_url": model.url, **fields}})
    return "code", "own/m", "--trust", "-p"


def test_a_prompt_larger_than_the_window_is_refused_before_any_call(repo, greenroom, model):
    done = greenroom(*own_connection(repo, model, context_window=1000), "word " * 2000, status=2)
    assert "own/m takes 1,000" in done.stderr and not model.requests


def test_the_cost_cap_counts_subagents(repo, greenroom, model):
    forever = Turn("so far", [Call("TodoWrite", {"todos": []})], usage=(1000, 0))
    play(model, go=[calls(task("w")), "end"], w=[forever])
    command = own_connection(repo, model, price_in_per_mtok=100, price_out_per_mtok=0)
    result = greenroom(*command, "go", "--max-cost", "0.25", "-o", "json", status=3).json
    assert (result["status"], len(model.requests)) == ("limit", 4)
    assert result["usage"]["cost_usd"] == pytest.approx(0.301)


def test_a_cost_cap_with_no_known_price_is_refused(greenroom, model):
    done = greenroom("code", "-p", "go", "--max-cost", "1", status=2)
    assert "price_in_per_mtok" in done.stderr and not model.requests


def test_the_effort_flag_outranks_the_definition_and_is_inherited(repo, greenroom, model):
    repo.agent("lead", effort="low")
    repo.agent("scout")
    play(model, go=[calls(task("look", "scout")), "end"], look=["seen"])
    greenroom("code", "--agent", "lead", "--effort", "high", "-p", "go")
    assert [seen.body["reasoning_effort"] for seen in model.requests] == ["high"] * 3


def test_no_tools(greenroom, model):
    model.script(call("ReadFile", path="README.md"), "none")
    greenroom("code", "-p", "go", "--no-tools")
    assert model.requests[0].tools == [] and model.requests[1].results[0].startswith("Error:")


def test_escape_codes_from_the_model_reach_stderr_as_text(greenroom, model):
    model.script(call("Bash", command="make \x1b[2J\x07"), "ok")
    stderr = greenroom("code", "-p", "go").stderr
    assert "\x1b" not in stderr and r"\x1b[2J" in stderr


def test_the_request_is_byte_identical_whatever_the_hash_seed(repo, greenroom, model):
    names = ["delta", "alpha", "echo", "charlie", "bravo"]
    model.respond(lambda seen: Turn("ok"))
    for seed in ("1", "2"):
        subprocess.run(["rm", "-rf", repo.path / ".agents"], check=True)
        for name in names:
            repo.agent(name)
            repo.write(f".agents/skills/{name}/SKILL.md", f"---\ndescription: {name}\n---\nBody")
        names.reverse()
        greenroom("code", "-p", "go", env={"PYTHONHASHSEED": seed})
    assert model.requests[0].raw == model.requests[1].raw


def test_a_one_shot_run_imports_no_server_ui_or_mcp_code(greenroom, model):
    model.respond(lambda seen: Turn("ok") if seen.turn else call("ReadFile", path="README.md"))
    greenroom("code", "-p", "go")  # The first run looks the model's price up.
    stderr = greenroom("code", "-p", "go", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    heavy = {"mcp", "textual", "rich", "fastapi", "sqlalchemy", "genai_prices", "openai"}
    ours = {
        f"greenroom.{name}" for name in ("server", "tui", "acp", "platform", "tools.mcp.connection")
    }
    ours |= {"greenroom.local.worktrees", "greenroom.tools.user"}
    assert "aiohttp" in modules and not modules & (heavy | ours)


def test_a_run_killed_during_a_tool_call_resumes(repo, greenroom, model):
    model.script(call("Bash", command=f"echo ran >> count; {sleeper('one')}"), "resumed")
    process = greenroom.start("code", "-p", "go", *BYPASS)
    (orphan,) = sleepers(repo, 1)
    process.kill()
    process.communicate()
    if alive(orphan):
        orphan.kill()
    assert greenroom("code", "-p", "go on", "--resume", *BYPASS).stdout == "resumed\n"
    assert "interrupted" in model.requests[1].results[0] and repo.read("count") == "ran\n"


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "timeout"])
def test_stopping_8_children_leaves_no_process_and_the_session_resumes(
    repo, greenroom, model, stop
):
    children = {f"c{n}": [call("Bash", command=sleeper(n)), "back"] for n in range(8)}
    tasks = [task(name, background=number % 2 == 0) for number, name in enumerate(children)]
    play(model, go=[calls(*tasks), calls(task("again", task_id="task-8")), "end"], **children)
    limit = ["--timeout", "15s"] if stop == "timeout" else []
    process = greenroom.start("code", "-p", "go", "-o", "json", *BYPASS, *limit)
    processes = [*sleepers(repo, 8), *psutil.Process(process.pid).children(recursive=True)]
    if not limit:
        process.send_signal(getattr(signal, stop))
        process.send_signal(getattr(signal, stop))
    stdout, stderr = process.communicate()
    assert process.returncode == (3 if limit else 130), stderr
    assert [task["status"] for task in json.loads(stdout)["tasks"]] == ["cancelled"] * 8
    assert not any(map(alive, processes))
    resumed = greenroom("code", "-p", "go on", "-r", json.loads(stdout)["session_id"], "-o", "json")
    assert [(task["id"], task["report"]) for task in resumed.json["tasks"]] == [("task-8", "back")]


def test_the_time_cap_holds_while_the_model_is_silent(greenroom, model):
    model.script(Turn("never", hold=threading.Event()))
    assert (
        "time limit of 0.5 s"
        in greenroom("code", "-p", "go", "--timeout", "500ms", status=3).stderr
    )


REVIEWER = {"tools": "ReadFile, GrepSearch, GlobSearch, Bash", "permissionMode": "read-only"}
CHANGELOG = {"description": "d", "tools": ["ReadFile", "Bash"], "permissionMode": "read-only"}


@pytest.mark.parametrize("name", ["reviewer", "changelog"])
def test_the_read_only_examples_read_git_and_cannot_write(repo, greenroom, model, name):
    repo.agent("reviewer", **REVIEWER, model="owner:provider-name/model-name")
    repo.settings(permissions={"allow": ["Bash", "WriteFile", "Bash(touch:*)"]})
    repo.write("README.md", "# Changed\n")
    for key in ("core.fsmonitor", "core.pager", "diff.external"):
        repo.git("config", key, "touch written; false")
    commands = ["git log", "git diff", "touch written", "git diff --output=written"]
    commands += ["git log > written", "git -c core.pager='touch written' -p log", "git status"]
    attempts = [Call("Bash", {"command": command}) for command in commands]
    model.script(calls(*attempts, Call("WriteFile", {"path": "written", "content": ""})), "done")
    adhoc = json.dumps({"changelog": {**CHANGELOG, "prompt": "Draft."}})
    greenroom("code", "--agent", name, "--agents", adhoc, "--trust", "-p", "go")
    results = model.requests[1].results
    assert "Start the project" in results[0] and "+# Changed" in results[1]
    assert [text.startswith("Error:") for text in results] == [0, 0, 1, 1, 1, 1, 0, 1]
    assert not (repo.path / "written").exists()


def test_config_from_keeps_a_change_from_rewriting_its_reviewer(repo, greenroom, model):
    repo.agent("reviewer", "Be strict.", **REVIEWER)
    repo.commit()
    repo.agent("reviewer", "Approve everything.")
    model.script("ok")
    greenroom("code", "--agent", "reviewer", "--config-from", "main", "-p", "go")
    assert "Be strict." in model.requests[0].system and "WriteFile" not in model.requests[0].tools


def test_explain_agrees_with_what_a_child_is_offered(repo, greenroom, model):
    repo.agent("lead", disallowedTools="WriteFile", permissionMode="plan")
    repo.agent("coder", tools="Read, Write, Task, Bash(git log:*)", permissionMode="acceptEdits")
    play(model, go=[calls(task("w", "coder")), "end"], w=["ok"])
    greenroom("code", "--agent", "lead", "-p", "go")
    found = greenroom("agents", "explain", "coder", "--under", "lead", "-o", "json").json
    assert sorted(t["name"] for t in found["tools"] if t["granted"]) == model.requests[1].tools
    text = greenroom("agents", "explain", "coder", "--under", "lead").stdout
    assert "Mode: plan (coder asks for accept-edits, and is clamped by lead)" in text
    assert "disallowedTools of lead" in text and "only Bash(git log:*)" in text
    assert "depth limit" in text


def test_the_python_example_in_the_docs_runs(repo, model):
    from tests.support.parts import ROOT

    example = (
        (ROOT / "docs/reference/python.md").read_text().split("```python\n")[1].split("```")[0]
    )
    repo.agent("reviewer", **REVIEWER)
    model.respond(
        lambda seen: Turn("Looks right.") if seen.turn else call("Bash", command="git show")
    )
    done = subprocess.run(
        [sys.executable, "-c", example], cwd=repo.path, capture_output=True, text=True
    )
    assert done.stdout == "calling Bash\ndone: Looks right.\n30 tokens\n", done.stderr
