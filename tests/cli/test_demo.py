"""`greenroom demo`, through the installed command."""

import re
import shutil
import signal
from pathlib import Path

import httpx2
import psutil
import pytest

from greenroom.cli.credentials import Login, save_login
from greenroom.cli.demo.model import scripted_model
from greenroom.models.client import ModelClient
from greenroom.models.connection import Connection
from greenroom.models.messages import UserMessage
from greenroom.models.model import Request
from tests.support.command import wait_until
from tests.support.evals import need_sandbox
from tests.support.pty_screen import PtyScreen

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """The demo's place for temporary files, which it must leave empty."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def files_in(*folders):
    return {path: path.is_file() and path.read_bytes() for f in folders for path in f.rglob("*")}


def read_to(process, words):
    said = ""
    while words not in said:
        line = process.stdout.readline()
        assert line, said + process.stderr.read()
        said += line
    return said


def assert_in_order(text, *parts):
    at = 0
    for part in parts:
        assert (at := text.find(part, at)) >= 0, f"{part!r} is missing or out of order:\n{text}"


def test_the_whole_story_uses_nothing_of_the_users(greenroom, model, scratch, tmp_path):
    need_sandbox()
    save_login(Login(model.root, "the-users-key"))
    theirs = {
        "GREENROOM_URL": model.root,
        "GREENROOM_TOKEN": "the-users-key",
        "GREENROOM_DATABASE_URL": f"sqlite:///{tmp_path}/theirs.db",
    }
    before = files_in(Path.home(), tmp_path, greenroom.cwd)
    with greenroom.start("demo", "--keep", env=theirs) as demo:
        try:
            said = read_to(demo, "Ctrl-C stops it")
            [server] = psutil.Process(demo.pid).children()
            url, key = re.search(r"login (\S+) --token (\S+)", said).groups()
            headers = {"X-API-Key": key}
            with httpx2.Client(base_url=url, headers=headers, trust_env=False) as http:
                runs = http.get("/api/tests").json()
                assert [run["status"] for run in runs] == ["passed", "passed", "failed"]
                canary = http.get("/api/agents/fixer/canary").json()
                assert (canary["status"], canary["ended_by"]) == ("rolled_back", "greenroom")
                assert http.get("/sign-in").status_code == 200
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Nothing is left" in demo.stdout.read() and demo.stderr.read() == ""
    assert demo.returncode == 0 and not server.is_running()
    assert_in_order(
        said,
        "SCRIPTED",
        "→ Task(Fix the total)",
        "[fixer task-1] → EditFile(cart.py)",
        "sum(price * quantity for",
        "$ greenroom serve",
        "It modified test_stats.py, which is protected.",
        "$ greenroom deploy fixer --prod\nError: Production takes only what passed",
        "+instructions: Find the bug",
        "PASS fixes the median",
        "fixer v2 is in production",
        "[scripted] No, keep the test.",
        "waits for approval",
        "Allowed Bash in job_",
        "Pushed to the branch greenroom/job_",
        "+    return sum(price * quantity for",
        "deleted file",
        "fixer v3 is a canary for 20% of production",
        "was rolled back. Monitor keeps tests: 0.0%",
        "/sign-in#link=",
    )
    assert "\x1b" not in said and said.count("arning") == said.count("is worse, and is rolled") == 1
    assert files_in(Path.home(), tmp_path, greenroom.cwd) == before and not model.requests


def test_with_no_sandbox_it_says_what_to_install_and_what_it_leaves_out(
    greenroom, scratch, tmp_path
):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/cat").symlink_to(shutil.which("cat"))
    said = greenroom("demo", env={"PATH": str(tmp_path / "bin")}).stdout.replace("\n# ", " ")
    assert_in_order(
        said,
        "bubblewrap",
        "leaves that case out",
        "sum(price * quantity for",
        "FAIL stands by the tests",
        "Production takes only what passed",
        "fixer v2 is in production",
        "Verdict: worse.",
        "The test in a sandbox was left out.",
        "Nothing is left",
    )
    assert "median" not in said


def test_stopped_midway_it_leaves_nothing(greenroom, scratch):
    with greenroom.start("demo") as demo:
        try:
            read_to(demo, "$ greenroom login")
            children = psutil.Process(demo.pid).children()
        finally:
            demo.terminate()
        assert demo.communicate()[1] == ""
    assert demo.returncode == 143
    assert children and not any(child.is_running() for child in children)


def test_the_first_screen_offers_it_and_enter_skips_its_pauses(repo, scratch):
    with PtyScreen(repo.path, "code", size=(100, 40)) as screen:
        screen.sees("Watch the demo")
        screen.send("7")
        screen.sees("SCRIPTED", "# Enter skips a pause")
        wait_until(lambda: screen.send("\r") or "$ greenroom code" in screen.text)
        screen.send("\x03")  # while that command starts
        assert screen.exit_status() == 130
        assert "Nothing is left" in screen.text


def test_on_a_terminal_the_server_stays_until_enter(repo, scratch):
    with PtyScreen(repo.path, "demo", "--fast") as screen:
        screen.send("\r")  # too early to count
        wait_until(lambda: "Enter stops it" in screen.text, timeout_s=240)
        url = re.search(r"Sign in once: +(http://[^/]+)", screen.text)[1]
        assert httpx2.get(f"{url}/api/health", trust_env=False).status_code == 200
        screen.send("\r")
        assert screen.exit_status() == 0


async def test_off_its_script_the_model_says_what_it_is():
    async with scripted_model() as url, ModelClient() as client:
        connection = Connection(name="demo", protocol="openai", base_url=url, wire="chat")
        [name] = await client.list_models(connection)
        for asked in ("What is 2 + 2?", "Fix stats.py, with no tool to do it."):
            stream = client.model(connection, name).stream(Request("", [UserMessage.of(asked)]))
            *_, reply = [item async for item in stream]
            assert reply.message.text.startswith("[scripted] I am a script, not a model")
