"""`ship`, `apply --ship`, `test SLUG` and `jobs`, through the installed command."""

import json
import signal

import pytest

from tests.support.command import wait_until
from tests.support.harnesses import shell, use_harnesses
from tests.support.model_server import Turn
from tests.support.work import MAIN, Echo, echo_cases

WRONG = {"name": "wrong", "input": "one", "expect_contains": "two"}


@pytest.fixture
def echo(platform, greenroom, model_server):
    platform.connect(model_server)
    greenroom.env |= platform.key("release").env
    return Echo(model_server)


def test_ship_explains_a_failure_and_then_shows_the_case_that_went(platform, greenroom, echo):
    platform.agent("a", llm=MAIN, tests=[*echo_cases("one"), WRONG])
    platform.promote("a")
    failed = greenroom("ship", "a", status=1)
    assert "answer: one" in failed.stderr and "failed its latest run: wrong." in failed.stderr
    platform.patch("/agents/a", {"tests": echo_cases("one")})
    assert "at v2 now" in greenroom("ship", "a", "v1", "--json", status=1).json["detail"]
    shipped = greenroom("ship", "a").stdout
    assert "a v2 is in production" in shipped and "production's bundle: wrong" in shipped


def test_a_run_with_every_case_skipped_is_never_called_passed(platform, greenroom, echo):
    agent = {"name": "a", "spec": {"tests": echo_cases("one")}}
    (greenroom.cwd / "a.json").write_text(json.dumps({"agents": [agent]}))
    for command, shown in (
        ("apply a.json --ship", "Test runs of this bundle: skipped"),
        ("test a --allow-skipped", "1 skipped"),
        ("ls", "skipped, v1"),
    ):
        done = greenroom(*command.split())
        assert shown in done.stdout and "passed" not in done.stdout + done.stderr


def test_apply_ships_what_changed_and_goes_on_after_a_refusal(platform, greenroom, echo):
    specs = {
        "bad": {"tests": [WRONG]},
        "helper": {},
        "sound": {},
        "lead": {"sub_agents": ["helper"]},
        "stuck": {"sub_agents": ["bad", "sound"]},
    }
    agents = [{"name": name, "spec": {"llm": MAIN, **spec}} for name, spec in specs.items()]
    (greenroom.cwd / "team.json").write_text(json.dumps({"agents": agents}))
    applied = greenroom("apply", "team.json", "--ship", "--json", status=1).json
    assert [[each["agent"] for each in applied[key]] for key in ("shipped", "refused")] == [
        ["lead", "sound"],
        ["stuck"],
    ]
    again = greenroom("apply", "team.json", "--ship", status=1).stdout
    assert "lead is in production already." in again and "stuck was not shipped." in again
    tested = [run["agent"] for run in platform.get("/tests")]
    assert tested == ["bad", "sound", "bad", "lead", "helper"]


def test_a_slug_runs_on_the_server_and_other_names_run_here(platform, greenroom, echo):
    platform.agent("a", llm=MAIN, tests=echo_cases("one", "two"))
    assert "2 passed" in greenroom("test", "a", "--junit", "out.xml").stdout
    assert (greenroom.cwd / "out.xml").read_text().count("<testcase") == 2
    platform.deploy("a", "prod")
    report = greenroom("test", "a", "--against", "prod", "-k", "one", "--json").json
    assert report["comparisons"][0]["verdict"] == "inconclusive"
    greenroom("test", "a", "--local", status=2)
    assert "Looking here." in greenroom("test", "absent", status=2).stderr
    assert "no agent 'absent'" in greenroom("test", "a", "absent", status=2).stderr
    assert len(platform.get("/tests")) == 2


def test_failed_takes_whichever_agents_have_a_failure(platform, greenroom, echo):
    for slug, cases in (("a", echo_cases("one")), ("b", [WRONG]), ("c", echo_cases("one"))):
        platform.agent(slug, llm=MAIN, tests=cases)
    platform.post("/agents/b/test")
    done = greenroom("test", "a", "b", "c", "--failed", "--json", status=1)
    assert [result["name"] for result in done.json["results"]] == ["wrong"]
    assert "Traceback" not in done.stderr
    assert "none to run again" in greenroom("test", "a", "c", "--failed", status=2).stderr


def test_ctrl_c_cancels_the_run_on_the_server(platform, greenroom, echo):
    platform.agent("a", llm=MAIN, tests=echo_cases("slow"))
    with greenroom.start("test", "a") as process:
        assert process.stderr.readline().startswith("Testing a v1")
        wait_until(lambda: echo.asked("slow"))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert platform.get("/tests")[0]["status"] == "cancelled"


def test_a_job_takes_a_folder_and_its_diff_applies_here(
    platform, greenroom, repo, model_server, monkeypatch
):
    use_harnesses(monkeypatch, "codex")
    greenroom.env |= platform.env
    platform.connect(model_server, wire="responses")
    platform.staged("coder", harness={"id": "codex", **MAIN})
    (folder := repo.path / "src").mkdir()
    for name, data in {
        "a.txt": b"one\r\n",
        ".gitignore": b".env",
        ".env": b"",
        "b": b"\xff",
    }.items():
        (folder / name).write_bytes(data)
    model_server.script(shell("codex", "ls -A src; printf 'two\\r\\n' >src/a.txt"), "Edited.")
    ran = greenroom("jobs", "run", "coder", "Edit it.", "-f", "src")
    assert ran.stdout.startswith("Edited.") and "left out src/b" in ran.stderr
    assert "a.txt" in ran.stderr and ".env" not in ran.stderr
    [job] = greenroom("jobs", "ls", "--json").json
    with open(repo.path / "job.diff", "wb") as file:
        greenroom("jobs", "diff", job["id"], stdout=file)
    repo.git("apply", "job.diff")
    assert (folder / "a.txt").read_bytes() == b"two\r\n"

    model_server.respond(lambda seen: Turn("Wait.", then="stall"))
    job_id = greenroom("jobs", "run", "coder", "--detach", input="Again.").stdout.strip()
    greenroom("jobs", "cancel", job_id)
    assert f"{job_id}: cancelled" in greenroom("jobs", "follow", job_id, status=1).stdout


def test_jobs_run_in_an_environment_and_their_list_is_narrowed(platform, greenroom):
    greenroom.env |= platform.env
    platform.staged("coder", harness={"id": "codex"})
    platform.promote("coder")
    greenroom("jobs", "run", "coder", "First.")
    greenroom("jobs", "run", "coder", "Second.", "--env", "prod")
    [newest] = greenroom("jobs", "ls", "--limit", 1, "--json").json
    assert (newest["task"], newest["env"]) == ("Second.", "prod")
    assert len(greenroom("jobs", "ls", "--status", newest["status"], "--json").json) == 2
    assert greenroom("jobs", "ls", "--status", "cancelled", "--json").json == []
