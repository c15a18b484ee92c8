import base64
import re
import signal
from pathlib import Path

import psutil
import pytest
from PIL import Image

from tests.support.command import wait_until
from tests.support.model_server import call
from tests.support.pty_screen import PtyScreen, pasted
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


def editor(home, script):
    """Gives the environment for an editor that is a script, with a space in its name."""
    (path := home / "my editor").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"VISUAL": f"'{path}' --wait", "EDITOR": "false", "TMPDIR": str(home)}


def test_a_coloured_log_is_pasted_whole_and_runs_and_allows_nothing(repo, model):
    log = "! \x1b[31mError\x1b[0m" + "\r1\r!touch marker" * 12
    typed = " 山田\u3000太郎 10\u00a0km 👩\u200d💻"
    model.script(call("Bash", command="touch marker"), "Understood.")
    with PtyScreen(repo.path, "code") as pty:
        pty.sees("openai/scripted")
        pty.send(f"{pasted(log)}{typed}\r")
        pty.sees("wants to run a command")
        pty.send(pasted(log))
        pty.sees("[pasted #1: 25 lines]")
        pty.send("\r")
        pty.sees("Understood.")
    whole = log.replace("\r", "\n")
    assert model.requests[0].last == whole + typed and whole in model.requests[1].last
    assert not (repo.path / "marker").exists()


def test_a_paste_that_is_not_utf_8_ends_nothing(repo, model):
    model.script("Read it.")
    with PtyScreen(repo.path, "code") as pty:
        pty.sees("openai/scripted")
        pty.send(pasted("caf\u00e9 au lait").encode("latin-1") + b"\r")
        pty.sees("Read it.")
    assert model.requests[0].last == "caf\ufffd au lait"


def test_the_editor_has_the_terminal_while_the_agent_goes_on(repo, home, model):
    script = r"""trap "" INT; touch opened; echo Editing; read -r more
        printf '!%s\r\n%s\r\n' "$more" "$(cat "$2")" > "$2" """
    wait = call("Bash", command="until [ -e opened ]; do sleep 0.02; done")
    model.script(wait, "word " * 500, "Read it.")
    with PtyScreen(repo.path, "code", "--allowedTools", "Bash", env=editor(home, script)) as pty:
        pty.sees("openai/scripted")
        pty.send("go\r" + pasted("row\n" * 20 + "last") + "\x07")
        pty.sees("Editing")
        wait_until(lambda: len(model.requests) == 2)
        pty.send("\x03touch marker\r")
        pty.sees("only a typed !", "word word")
        assert b"word" not in pty.output.partition(b"Editing")[2].partition(b"\x1b[?1049h")[0]
        pty.send("\r")
        pty.sees("Read it.")
    assert model.requests[-1].last == "!touch marker\n" + "row\n" * 20 + "last"
    assert not (repo.path / "marker").exists() and not list(home.glob("greenroom-prompt-*"))


@pytest.mark.parametrize(
    ("script", "says", "kept"),
    [
        (None, "cannot start", []),
        ('rm "$2"', "Cannot read the prompt", []),
        ('echo more >> "$2"; exit 1', "ended with status 1", [b"my wordsmore\n"]),
        ('printf "caf\\351" > "$2"', "Cannot read the prompt", [b"caf\xe9"]),
    ],
)
def test_a_failing_editor_loses_nothing(repo, home, model, script, says, kept):
    model.script("Read it.")
    env = editor(home, script) if script else {"EDITOR": "no-such-editor", "TMPDIR": str(home)}
    with PtyScreen(repo.path, "code", env=env, size=(250, 24)) as pty:
        pty.sees("openai/scripted")
        pty.send("my words\x07")
        pty.sees(says)
        files = list(home.glob("greenroom-prompt-*"))
        pty.sees(*map(str, files))
        pty.send("\r")
        pty.sees("Read it.")
    assert (model.requests[0].last, list(map(Path.read_bytes, files))) == ("my words", kept)


def test_a_dropped_image_reaches_the_model(repo, home, model):
    Image.new("RGB", (64, 64), "red").save(path := home / "my shot.png")
    model.script("It is red.")
    with PtyScreen(repo.path, "code") as pty:
        pty.sees("openai/scripted")
        pty.send("what is " + pasted(f"'{path}' ") + "\r")
        pty.sees("[image #", "1 image attached", "It is red.")
    assert base64.b64encode(path.read_bytes()) in model.requests[0].raw


def test_a_question_rings_when_the_window_is_left(repo, model):
    model.script(call("Bash", command="touch built"))
    with PtyScreen(repo.path, "code") as pty:
        pty.sees("openai/scripted")
        pty.send("go\r\x1b[O")
        pty.sees("wants to run a command")
        wait_until(lambda: pty.text and b"\x07" in pty.output)


def test_a_failing_background_command_wakes_the_agent(repo, model):
    build = "until [ -e go ]; do sleep 0.02; done; echo no such target; exit 2"
    model.script(call("Bash", command=build, background=True), "Building.", "The build failed.")
    with PtyScreen(repo.path, "code", "--allowedTools", "Bash") as pty:
        pty.sees("openai/scripted")
        pty.send("go\r")
        pty.sees("Building.", "1 in /background")
        repo.write("go", "")
        pty.sees("bash_1 ended with exit status 2", "The build failed.")
        assert "in /background" not in pty.text
        pty.send("/background\r")
        pty.sees("Background commands")
        pty.send("\r")
        pty.sees("│ no such target")
    assert "exit status 2" in model.requests[-1].last
