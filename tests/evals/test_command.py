import json
import os
import signal
import threading
from xml.etree import ElementTree

import pexpect
import pytest
import yaml

from tests.support.command import EXECUTABLE, wait_until
from tests.support.evals import FIXED, need_sandbox, statistics_case, verdict, write
from tests.support.model_server import Turn, call, say
from tests.support.parts import samples
from tests.support.quick import starts

HOTEL = {"name": "hotel", "input": "Hotel limit?", "expect_contains": "180"}
TAXI = {"name": "taxi", "input": "Taxi limit?", "expect_contains": "50"}
LLM = {"connection": "openai", "model": "scripted"}


@pytest.fixture
def spec(repo):
    def save(name="agent.yaml", **content):
        (repo.path / name).write_text(yaml.safe_dump({"llm": LLM} | content))
        return name

    return save


def test_a_failure_shows_its_reason_a_table_and_junit(greenroom, model, spec, repo):
    model.respond(lambda seen: say("It is 180 \x1b[2J[bold] <&>."))
    file = spec(tests=[HOTEL, TAXI | {"name": "taxi [/red] \ufffe"}])
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    done = greenroom("test", file, "--junit", "out/junit.xml", env=ascii_only, status=1)
    assert 'The answer does not contain "50".' in done.stdout
    assert r"answer: It is 180 \x1b[2J[bold] <&>." in done.stdout
    rows = [line.split()[:2] for line in done.stdout.splitlines()[-4:]]
    assert rows == [["FAIL", "taxi"], ["PASS", "hotel"], [], ["1", "passed,"]]
    assert "[2/2]" in done.stderr
    suite = ElementTree.parse(repo.path / "out/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("name", "tests", "failures")] == ["agent", "2", "1"]
    assert suite.find("testcase/failure").get("message") == 'The answer does not contain "50".'


def test_json_with_a_keyword_and_repeats(greenroom, model, spec):
    model.respond(lambda seen: say("180"))
    report = greenroom(
        "test", spec(tests=[HOTEL, TAXI]), "-k", "HÔT", "--repeat", 10, "--json"
    ).json
    assert (report["format"], report["status"], report["summary"]) == (1, "passed", "1 passed")
    (result,) = report["results"]
    assert (result["name"], result["passed"], result["interval"]) == ("hotel", True, [0.7225, 1])
    assert "dummy-model-key" not in json.dumps(report)


def test_a_skipped_case_is_exit_1_unless_allowed(greenroom, spec):
    file = spec(llm={}, tests=[HOTEL])
    assert "--allow-skipped" in greenroom("test", file, status=1).stderr
    assert "1 skipped" in greenroom("test", file, "--allow-skipped").stdout


def test_the_statistics_bug(greenroom, model, spec):
    need_sandbox()
    file = spec(tests=[statistics_case()])
    model.script(write("unittest.py", ""), "Fixed.", write("calc.py", FIXED), "Fixed.")
    assert "shadows the module unittest" in greenroom("test", file, status=1).stdout
    shown = greenroom("test", file, "-v").stdout
    for part in ("call: write_file(calc.py)", "+    return mean(", "Ran 2 tests", "1 passed"):
        assert part in shown


def test_against_a_file_says_worse_and_uses_one_judge_and_one_set_of_cases(greenroom, model, spec):
    def respond(seen):
        if seen.model == "wise":
            return verdict("It is 180" in seen.last)
        return say("It is 180." if "careful" in seen.system else "No idea.")

    model.respond(respond)
    case = {"input": "Limit?", "judge": "Gives it.", "repeat": 8}
    new = spec("new.yaml", instructions="Be quick.", judge={"model": "wise"}, tests=[case])
    old = spec("old.yaml", instructions="Be careful.", tests=[TAXI])
    shown = greenroom("test", new, "--against", old, "-j", 1, status=1).stdout
    asked = [seen.system for seen in model.requests if seen.model != "wise"]
    assert asked == ["Be quick.", "Be careful."] * 8
    assert "Against old.yaml: worse. 0 won and 8 lost, of 8 paired (p = 0.008)." in shown
    assert "100% → 0%" in shown
    assert "time a run" in shown


def test_a_terminal_shows_progress_while_a_case_runs(model, spec, repo):
    starts("the installed command")
    hold = threading.Event()
    model.respond(lambda seen: Turn("180 50", hold=hold if "Taxi" in seen.last else None))
    args, env = ["test", spec(tests=[HOTEL, TAXI])], {**os.environ, "TERM": "xterm"}
    with pexpect.spawn(str(EXECUTABLE), args, cwd=repo.path, env=env, timeout=120) as screen:
        screen.expect_exact("1/2 cases")
        hold.set()
        screen.expect_exact("2 passed")


def test_ctrl_c_ends_the_run(greenroom, model, spec):
    model.script(Turn(hold=threading.Event()))
    process = greenroom.start("test", spec(tests=[HOTEL]))
    wait_until(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("", 130)


def test_junit_never_overwrites_a_spec(greenroom, spec, repo):
    file = spec(tests=[HOTEL])
    refused = greenroom("test", "--junit", file, "--json", status=2)
    assert "would overwrite" in refused.json["detail"]
    assert "hotel" in (repo.path / file).read_text()


def test_a_public_template_runs_whole(greenroom, model):
    def respond(seen):
        if "response_format" in seen.body:
            return verdict(True)
        if "ask_rt-critic" in seen.tools and not seen.turn:
            return call("ask_rt-critic", message="Check this.")
        return say("A brief.")

    model.respond(respond)
    file = samples("apply") / "research-team.yaml"
    report = greenroom("test", file, "-m", "openai/scripted", "--json").json
    assert report["summary"] == "4 passed"
    assert report["results"][-1]["trials"][0]["tools"] == ["ask_rt-critic"]
