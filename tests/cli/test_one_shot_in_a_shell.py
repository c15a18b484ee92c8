"""`greenroom code -p` among pipes, signals and folders, as scripts really call it."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.command import EXECUTABLE, wait_until
from tests.support.model_server import Turn, call
from tests.support.quick import starts
from tests.support.sessions import calls, play, task


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def slow_start(repo):
    hook = {"type": "command", "command": "touch started; sleep 600"}
    repo.settings(hooks={"SessionStart": [{"hooks": [{**hook, "timeout": 600}]}]})
    return "code", "mock", "--trust", "-p", "go", "-o", "json"


@pytest.mark.parametrize("prompt", ["- one\n- two", "--force is ignored", "---\na: b", "-1 is odd"])
def test_a_prompt_may_start_with_a_dash(greenroom, prompt):
    assert greenroom("code", "-p", prompt, "-m", "mock").stdout == f"[mock] {prompt}\n"


def test_a_flag_after_a_bare_p_stays_a_flag(greenroom):
    done = greenroom("code", "mock", "-p", "--allowedTools=Bash(make test)", input="piped")
    assert done.stdout == "[mock] piped\n"


@pytest.mark.parametrize(
    ("closed", "output"), [("stderr", "text"), ("stdout", "text"), ("stdout", "stream-json")]
)
def test_a_reader_that_left_does_not_break_the_run(
    repo, greenroom, model, closed_pipe, closed, output
):
    model.script(call("WriteFile", path="out", content="x"), "end")
    process = greenroom.start("code", "-p", "go", "-o", output, **{closed: closed_pipe})
    stdout, stderr = process.communicate()
    assert process.returncode == 0 and repo.read("out") == "x"
    assert stdout == "end\n" if closed == "stderr" else "Resume with" in stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_an_answer_that_cannot_be_written_is_an_error(greenroom):
    with open("/dev/full", "w") as full:
        stderr = greenroom("code", "mock", "-p", "go", stdout=full, status=1).stderr
    assert "could not be written: No space left" in stderr and "Resume with" in stderr


@pytest.mark.parametrize("command", ["code mock -p go", "agents list"])
def test_a_deleted_folder_is_named(repo, command):
    starts("the installed command")
    line = f"mkdir gone; cd gone; rmdir ../gone; {shlex.quote(str(EXECUTABLE))} {command}"
    done = subprocess.run(["sh", "-c", line], cwd=repo.path, capture_output=True, text=True)
    assert done.returncode == 2 and "current folder was deleted" in done.stderr


def test_sigterm_while_waiting_for_piped_input_exits_130(greenroom):
    with greenroom.start("code", "mock", "-p", stdin=subprocess.PIPE) as process:
        assert "Waiting for piped input" in process.stderr.readline()
        process.terminate()
        assert process.wait() == 130


def test_a_run_under_nohup_outlives_its_terminal(repo, model):
    starts("the installed command")
    answer = threading.Event()
    model.script(Turn("end", hold=answer))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(["nohup", EXECUTABLE, "code", "-p", "go"], cwd=repo.path, **pipes) as run:
        wait_until(lambda: model.requests)
        run.send_signal(signal.SIGHUP)
        answer.set()
        assert (run.stdout.read(), run.wait()) == (b"end\n", 0)


def test_the_time_cap_covers_start_up(repo, greenroom):
    result = greenroom(*slow_start(repo), "--timeout", "200ms", status=3).json
    assert (result["status"], result["session_id"]) == ("limit", None)


def test_ctrl_c_during_start_up_still_prints_the_result(repo, greenroom):
    process = greenroom.start(*slow_start(repo))
    wait_until((repo.path / "started").exists)
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate()[0])["reason"] == "interrupted"
    assert process.returncode == 130


def test_stderr_says_why_a_call_or_a_task_failed(repo, greenroom, model):
    repo.agent("brief", maxTurns=1)
    main = [calls(task("x", "nobody"), task("w", "brief")), "end"]
    play(model, go=main, w=[call("ReadFile", path="absent")])
    stderr = greenroom("code", "-p", "go").stderr
    assert "\nTask failed: No agent is named 'nobody'" in stderr
    assert "[brief task-1] ReadFile failed: " in stderr
    assert "[brief task-1] The task stopped at limit: the limit of 1 turn was" in stderr


def test_the_resume_hint_works_as_printed(repo, greenroom):
    (repo.path / "my app").mkdir()
    stderr = greenroom("code", "mock", "-w", "my app", "-p", "go").stderr
    hint = shlex.split(stderr.partition("Resume with: greenroom")[2])
    assert greenroom(*hint, "-p", "more").stdout == "[mock] more\n"


def test_a_subfolder_points_to_the_project_above_it(repo, greenroom):
    repo.settings(permissions={"deny": ["Bash"]})
    below = repo.write("a/b/file", "").parent
    assert "add -w ../.." in greenroom("code", "mock", "-p", "go", cwd=below).stderr
    assert "warning" not in greenroom("code", "mock", "-p", "go", "-w", "../..", cwd=below).stderr


def test_a_session_that_was_not_saved_is_not_offered_for_resuming(greenroom, home):
    (home / ".local").write_text("a file where the state folder should be")
    stderr = greenroom("code", "mock", "-p", "go").stderr
    assert "not being saved" in stderr and "--resume" not in stderr


def test_the_time_limit_covers_a_silent_pipe(greenroom):
    flags = ("--timeout", "1s", "-o", "json")
    with greenroom.start("code", "mock", "-p", "go", *flags, stdin=subprocess.PIPE) as process:
        assert process.wait() == 3 and json.load(process.stdout)["status"] == "limit"


STUCK = """
import asyncio, threading
from greenroom.cli import stopping

stopping.THREADS_S, stopping.READER_S, stopping.CLEAN_UP_S = 0, 0.1, {}

async def main():
    stopping.exit_soon_after(0, 3)
    {}

stopping.run(main())
"""


@pytest.mark.parametrize(
    ("work", "clean_up_s", "status"),
    [
        ("asyncio.get_running_loop().run_in_executor(None, threading.Event().wait)", 600, 0),
        ("print('x' * 2**20)", 600, 3),
        ("while True: pass", 0.3, 3),
    ],
)
def test_nothing_keeps_a_stopped_process_alive(work, clean_up_s, status):
    starts("a process")
    command = [sys.executable, "-c", STUCK.format(clean_up_s, work)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.wait() == status
