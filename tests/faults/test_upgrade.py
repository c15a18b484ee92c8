"""The real code of the first release, from git's history, leaves work that this release finishes.

tests/releases does the same from stored files, with no old code and nothing cut off.
"""

import json
import subprocess
from dataclasses import replace

import pytest

from tests.faults.cluster import LEASE_S, eventually
from tests.support.harnesses import use_harnesses
from tests.support.model_server import KEY, call
from tests.support.parts import ROOT
from tests.support.replicas import replica
from tests.support.work import MAIN, Echo, echo_cases, ended, halfway

pytestmark = [pytest.mark.faults, pytest.mark.timeout(900)]

COMMIT = "2b8d7e5"  # of 0.1.0, which locks the same versions of DBOS and SQLAlchemy
FLAGS = ("--work-at-once", 1, "--lease", LEASE_S, "--allow-host", "127.0.0.1")


@pytest.fixture(scope="module")
def old_source(tmp_path_factory):
    archive = subprocess.run(["git", "archive", COMMIT, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {COMMIT}")
    folder = tmp_path_factory.mktemp("old")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "src"


@pytest.fixture
def old(greenroom, old_source):
    return replace(greenroom, env={"PYTHONPATH": str(old_source)}, forking=False)


@pytest.fixture(params=["sqlite", "postgresql"])
def at_new_place(request, tmp_path_factory):
    """Gives a command an empty data folder and an empty database."""

    def at_new_place(command):
        env = dict(command.env)
        if request.param == "postgresql":
            env["GREENROOM_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        return replace(command, cwd=tmp_path_factory.mktemp("server"), env=env)

    return at_new_place


def upgraded(old):
    return replace(old, env={k: v for k, v in old.env.items() if k != "PYTHONPATH"})


def leave_unfinished_work(api, model_server, echo, shop):
    """Returns a key for production, and two test runs and two jobs: one running and one queued."""
    api.connect(model_server)
    api.connect(model_server, "codex", wire="responses")
    api.put("/secrets", {"name": "shop", "value": "hush-hush", "hosts": ["127.0.0.1"]})
    tool = {"name": "look_up", "url": shop.url, "headers": {"X-Key": "secret://shop"}}
    api.agent("faq", llm=MAIN, tools=[tool], tests=echo_cases("released"))
    api.post("/agents/faq/ship")
    api.staged("coder", harness={"id": "codex", "connection": "codex"})

    work = [halfway(api, echo), api.post("/agents/faq/test?wait=false", status=202)]
    for task in ("slow job", "queued job"):
        work.append(api.post("/agents/coder/job", {"task": task, "wait": False}))
        eventually(lambda: echo.asked("slow job"))
    paths = zip(("tests", "tests", "jobs", "jobs"), work, strict=True)
    assert [api.get(f"/{kind}/{each['id']}")["status"] for kind, each in paths] == [
        *("running", "queued", "running", "queued")
    ]
    return api.key("invoke", agents=["faq"]).token, work


def assert_goes_on(command, key, work, model_server, shop):
    with replica(command, *FLAGS) as api:
        halfway, queued, *jobs = (ended(api, each) for each in work)
        assert [case["status"] for case in halfway["results"]] == ["passed", "passed"]
        assert queued["status"] == "passed"
        assert [job["status"] for job in jobs] == ["passed", "passed"]
        assert "slow job" in jobs[0]["result"] and jobs[1]["result"] == "queued job"

        model_server.script(call("look_up"))
        asked = {"model": "faq", "messages": [{"role": "user", "content": "Look."}]}
        api.with_token(key).openai("faq", "prod").chat.completions.create(**asked)
        assert shop.requests.pop().headers["X-Key"] == "hush-hush"
        assert model_server.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
        api.deploy("a", "prod")  # on the run that both releases had a part in
        api.stop()
        assert [line for line in api.logs if line["level"].lower() == "error"] == []


def test_a_server_and_its_backup_go_on_and_the_backup_is_the_way_back(
    old, at_new_place, model_server, shop, monkeypatch, tmp_path
):
    use_harnesses(monkeypatch, "codex")
    echo, server, file = Echo(model_server), at_new_place(old), tmp_path / "backup.jsonl.gz"
    with replica(server, *FLAGS) as api:  # It is killed at the end of the block.
        assert api.request("GET", "/approvals").status_code == 404  # so it is the old code
        key, work = leave_unfinished_work(api, model_server, echo, shop)
        server("backup", file, "--data-dir", "data", "--with-key")
    echo.release()

    assert_goes_on(upgraded(server), key, work, model_server, shop)
    assert len(echo.asked("quick")) == 1  # What had ended is not done again.
    restored = upgraded(at_new_place(old))
    restored("restore", file, "--data-dir", "data")
    assert_goes_on(restored, key, work, model_server, shop)

    assert "does not know" in server("serve", "--data-dir", "data", status=2).stderr
    back = at_new_place(old)
    back("restore", file, "--data-dir", "data")
    assert_goes_on(back, key, work, model_server, shop)


def test_a_session_goes_on(old, greenroom, model):
    model.script(call("ReadFile", path="README.md"), "It is Sample.", "Yes.")
    session = old("code", "-p", "What is the title?", "-o", "json").json["session_id"]
    resumed = greenroom("code", "--resume", session, "-p", "Are you sure?")
    assert (resumed.stdout, "Warning" in resumed.stderr) == ("Yes.\n", False)
    seen = model.requests[-1]
    assert seen.user_texts == ["What is the title?", "Are you sure?"]
    assert "# Sample" in seen.results[0] and ("assistant", "It is Sample.") in seen.entries

    assert "newer Greenroom" in old("code", "--resume", session, "-p", "Again?", status=2).stderr


def test_the_old_command_drives_this_server(old, repo, platform, model_server):
    Echo(model_server)
    platform.connect(model_server)
    repo.write("faq.yaml", json.dumps({"llm": MAIN, "tests": echo_cases("Hello")}))
    for command in ("apply -f faq.yaml", "test faq", "ship faq", "ls faq", "chat faq Hello"):
        old(*command.split(), env=platform.env)
    assert platform.get("/agents/faq")["prod"]["version"] == 1
