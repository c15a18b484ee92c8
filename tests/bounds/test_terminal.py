"""What reaches the command on a person's machine, and the time limits that end it."""

import json
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from PIL import Image

from tests.bounds.caps import HANG_S, capped, run_capped
from tests.support.model_server import Turn, call
from tests.support.pty_screen import PtyScreen, pasted
from tests.support.sessions import calls, play, task

pytestmark = pytest.mark.bounds
MIB = 2**20
BYPASS = ("--permission-mode", "bypass-permissions")
SLOW = {
    "a search": call("GrepSearch", pattern="(a|aa)+$", path="searched"),
    "an ignore file": call("GlobSearch", path="ignoring"),
    "output without end": call("Bash", command="yes"),
    "a command that ignores signals": call("Bash", command="trap '' TERM INT; sleep 600"),
}


@pytest.fixture
def slow_files(repo):
    for number in range(200):
        repo.write(f"searched/{number}", "a" * 31 + "!")
    for number in range(2000):
        repo.write(f"ignoring/{number}x-", "")
    repo.write("ignoring/.gitignore", "".join(f"!*{n}\n*{n}x\n" for n in range(4000)))


@pytest.mark.parametrize("name", SLOW)
def test_the_time_limit_ends_the_process(greenroom, slow_files, model, name):
    model.script(SLOW[name], "Done.")
    flags = ("--timeout", "6s", *BYPASS)
    done = run_capped(greenroom, "code", "-p", "go", *flags, status=3, max_cpu_s=20)
    assert "time limit of 6 s" in done.stderr


def test_ctrl_c_ends_a_search(greenroom, slow_files, model):
    model.script(SLOW["a search"])
    with (
        greenroom.start("code", "-p", "go") as process,
        capped(process.pid, max_cpu_s=8, max_memory_mb=300),
    ):
        assert "GrepSearch" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(HANG_S) == 130


@pytest.mark.parametrize("by", ["time", "signal"])
def test_output_that_nobody_reads_holds_up_no_exit(greenroom, model, by):
    model.script(Turn(["x" * MIB]))
    limit = ("--timeout", "10s") if by == "time" else ()
    with greenroom.start("code", "-p", "go", *limit) as process:
        if by == "signal":
            process.stdout.read(1)
            process.terminate()
        assert process.wait(HANG_S) == (3 if by == "time" else 130)


@pytest.mark.parametrize(("size", "status"), [(MIB, 0), (10 * MIB, 0), (10 * MIB + 1, 2)])
def test_piped_input(greenroom, tmp_path, size, status):
    (piped := tmp_path / "piped").write_bytes((b"@a (@b: [" * 2 * MIB)[:size])
    with piped.open() as stdin:
        done = run_capped(greenroom, "code", "mock", "-p", stdin=stdin, status=status)
    assert ("over 10 MiB" in done.stderr) == bool(status)


def hook(event, command, **more):
    handler = {"type": "command", "command": command, "timeout": 2}
    return {"hooks": {event: [{"hooks": [handler], **more}]}}


def denying(*rules):
    return {"permissions": {"deny": rules}}


SETTINGS = {
    "many rules": (denying(*(f"Bash(tool{n} run:*)" for n in range(5000))), 0, ""),
    "many unknown keys": ({f"key{n}": 0 for n in range(19_000)}, 0, "key0"),
    "too many values": ({"a": [0] * 20_001}, 2, "20,000 values"),
    "too large": ({"a": "x" * 1_000_000}, 2, "larger than 1 MB"),
    "a rule with many braces": (denying("Read(" + "{a,b}" * 9 + ")"), 0, ""),
    "a rule with too many braces": (denying("Read(" + "{a,b}" * 40 + ")"), 2, "1,000 paths"),
    "a rule with many stars": (denying("Read(" + "**/*/" * 900 + "a)"), 0, ""),
    "a rule with open brackets": (denying("Bash(" + "[" * 200_000 + ")"), 2, "never closed"),
    "too long a rule": (denying("Read(" + "a" * 5001 + ")"), 2, "5,000 characters"),
    "a hook that never ends": (hook("SessionStart", "yes"), 0, "stopped after 2 s"),
    "a hook that says much": (hook("SessionStart", "yes '[' | head -c 50000000"), 0, ""),
    "a matcher that backtracks": (hook("PreToolUse", "true", matcher="(.*)*" * 300 + "!"), 0, ""),
    "too long a matcher": (hook("PreToolUse", "true", matcher="(" * 2001), 2, "over 2,000"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_and_hooks(repo, greenroom, model, name):
    settings, status, said = SETTINGS[name]
    repo.write(".agents/settings.json", json.dumps(settings))
    model.script(call("Bash", command="ls"), "Done.")
    done = run_capped(greenroom, "code", "-p", "go", "--trust", status=status)
    assert said in done.stderr


def test_hundreds_of_subagents_in_one_turn(greenroom, model):
    play(model, go=[calls(*[task("part")] * 501), "Done."], part=["Part."])
    assert run_capped(greenroom, "code", "-p", "go", max_cpu_s=30).stdout == "Done.\n"
    *ran, refused = model.requests[-1].results
    assert all("Part." in each for each in ran) and "only its first 500" in refused


def test_resuming_a_very_long_session(greenroom, model, home):
    model.script("First.", *["Later."] * 5)
    run_capped(greenroom, "code", "-p", "go")
    (log,) = home.rglob("main.jsonl")
    run = [line for line in log.read_text().splitlines(True) if '"header"' not in line]
    with log.open("a") as file:
        file.writelines([*run * 2000, "[" * MIB + "\n"])
    done = run_capped(greenroom, "code", "-p", "again", "--resume", log.parent.name)
    assert done.stdout == "Later.\n" and "is damaged, and was left out" in done.stderr


@pytest.mark.parametrize("line", ["word " * 20 + "\r", "a"], ids=["many lines", "one line"])
def test_a_huge_paste(repo, model, line):
    text = line * (2 * MIB // len(line)) + "end"
    model.script("Read it.")
    with PtyScreen(repo.path, "code") as pty:
        pty.sees("openai/scripted")
        with capped(pty.process.pid, max_cpu_s=15, max_memory_mb=400):
            pty.send(pasted(text) + "\r")
            pty.sees("Read it.")
    assert model.requests[0].last == text.replace("\r", "\n")


def test_an_image_with_too_many_pixels(repo, greenroom, model):
    Image.new("1", (9000, 9000)).save(repo.path / "a.png")
    model.script(call("ReadFile", path="a.png"), "Done.")
    run_capped(greenroom, "code", "-p", "@a.png", max_memory_mb=200)
    assert b"million pixels" in model.requests[-1].raw


@pytest.mark.parametrize(("size", "status"), [(20 * MIB, 0), (101 * MIB, 1)])
def test_an_editors_message(greenroom, size, status):
    hello = {"protocolVersion": 1, "_meta": {"more": "x" * size}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    with (
        greenroom.start("acp", stdin=subprocess.PIPE) as process,
        capped(process.pid, max_cpu_s=15, max_memory_mb=500),
    ):
        with suppress(BrokenPipeError):
            process.stdin.buffer.raw.write(f"{json.dumps(message)}\n".encode())
        answer = process.stdout.readline()
        _, errors = process.communicate(timeout=HANG_S)
    assert process.returncode == status and "Traceback" not in errors
    assert "over 100 MiB" in errors if status else "agentCapabilities" in answer


DRAW = """
import sys
from greenroom.tui.drawing.entries import entry_rows
from greenroom.tui.state import entries

kind, text = sys.stdin.read().split(":", 1)
for end in range(len(text) - 3, len(text)):  # the last frames of a stream
    rows = entry_rows(100, getattr(entries, kind)(text[:end]), unfolded=True)
print("".join(row.text for row in rows))
"""
TEXTS = {
    "a long answer": ("AgentText", "## Part\n\nSome *words*.\n\n- one\n- two\n\n" * 600, "• one"),
    "long code": ("AgentText", "```python\n" + "x = f(1)\n" * 4000, "x = f(1)"),
    "code that backtracks": ("AgentText", "```md\n" + "<a /* [b " * 20_000 + "\n```", "<a /*"),
    "one long list": ("AgentText", "1. a\n" * 4999, "1. a"),
    "deep quotes": ("AgentText", ">" * 1000 + " the end   ", "the end"),
    "open brackets": ("AgentText", "[a](" * 49_000, "[a]("),
    "a wide table": ("AgentText", "|a" * 1000 + "\n" + "|-" * 1000 + "\n" + "a\n" * 1000, "|a|a"),
    "one long line": ("AgentText", "word " * 800_000, "characters are not shown"),
    "many lines": ("UserText", "\n" * 10 * MIB, "characters are not shown"),
    "a long diff": ("Patch", "@@ -0,0 +1,100000 @@\n" + "+\n" * 100_000, "lines are not shown"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_drawing(name):
    kind, text, shown = TEXTS[name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", DRAW], **pipes) as process,
        capped(process.pid, max_cpu_s=6, max_memory_mb=300),
    ):
        drawn, _ = process.communicate(f"{kind}:{text}")
    assert shown in drawn
