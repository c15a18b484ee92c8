import re
import signal

import psutil
import pytest

from tests.support.command import wait_until
from tests.support.model_server import call
from tests.support.pty_screen import PtyScreen
from tests.support.sessions import calls, play, seen_by, task


def test_a_delegation_an_approval_and_a_resume(repo, model):
    repo.agent("builder")
    build = [call("Bash", command="touch built"), "Built \x1b]0;title\x07it."]
    play(model, go=[calls(task("build", "builder")), "All done.", "Welcome back."], build=build)
    with PtyScreen(repo.path, "code") as pty:
        pty.sees("openai/scripted")
        pty.send("go\r")
        pty.sees("builder wants to run a command", "touch built")
        assert not (repo.path / "built").exists()
        pty.send("1")
        pty.sees(r"Built \x1b]0;title\x07it.", "All done.")
        pty.send("\x1b[Z")
        pty.sees("plan ·")
        pty.send("\x04")
        assert pty.exit_status() == 0
    assert (repo.path / "built").exists()
    assert b"\x1b]0;title" not in pty.output
    session = re.search(rb"greenroom code --resume (\w+)", pty.output)[1].decode()

    with PtyScreen(repo.path, "code", "--resume", session, env={"NO_COLOR": "1"}) as pty:
        pty.sees("builder  build", "All done.", "1 done")
        pty.send("again\r")
        pty.sees("Welcome back.")
        pty.send("/quit\r")
        assert pty.exit_status() == 0
    assert seen_by(model, "go")[-1].user_texts == ["go", "again"]
    assert not re.search(rb"\x1b\[(\d+;)*([349][0-8]|10[0-7])(;\d+)*m", pty.output)


@pytest.mark.parametrize("ending", ["sigterm", "hang-up"])
def test_being_ended_leaves_no_process(repo, model, ending):
    model.script(call("Bash", command="echo $$ > pid; exec sleep 100"))
    with PtyScreen(repo.path, "code", "--allowedTools", "Bash") as pty:
        pty.sees("openai/scripted")
        pty.send("go\r")
        pid = wait_until(lambda: pty.text and (repo.path / "pid").exists() and repo.read("pid"))
        if ending == "sigterm":
            pty.process.kill(signal.SIGTERM)
            assert pty.exit_status() == 130
            assert b"\x1b[?1049l" in pty.output  # The terminal has its own screen back.
        else:
            pty.process.ptyproc.fileobj.close()
            wait_until(lambda: not pty.process.isalive())
    assert not psutil.pid_exists(int(pid))


def test_bad_usage_is_an_ordinary_error(repo):
    with PtyScreen(repo.path, "code", "-m", "mock", "--agent", "nobody") as pty:
        assert pty.exit_status() == 2
    assert b"Error: No agent is named 'nobody'" in pty.output


def test_with_no_terminal_it_says_what_to_do(greenroom):
    assert "greenroom code -p" in greenroom("code", status=2).stderr
