"""The manual's workflow for GitHub Actions is valid, and its commands do what the page says."""

import os
import re
import subprocess

import yaml

from tests.support.manual import page
from tests.support.model_server import say
from tests.support.parts import PARTS, need

(WORKFLOW,) = page("docs/reference/ci.md").blocks


def test_actionlint_accepts_it(repo):
    actionlint = PARTS / "actionlint" / "bin" / "actionlint"
    need("actionlint", os.access(actionlint, os.X_OK))

    def lint(text):
        repo.write(WORKFLOW.file, text)
        return subprocess.run([actionlint], cwd=repo.path, capture_output=True, text=True)

    done = lint(WORKFLOW.text)
    assert (done.returncode, done.stdout) == (0, "")
    assert "secretz" in lint(WORKFLOW.text.replace("secrets.", "secretz.")).stdout


def test_its_commands_replay_a_pull_request_and_ship(
    greenroom, repo, model_server, platform, tmp_path
):
    summary = tmp_path / "step_summary"
    platform.connect(model_server, name="openai")
    key = platform.key("release", agents=["desk"])
    given = {"vars.GREENROOM_URL": platform.url, "secrets.GREENROOM_TOKEN": key.token}

    def run(job):
        steps = yaml.safe_load(WORKFLOW.text)["jobs"][job]["steps"]
        (step,) = (each for each in steps if each.get("run", "").startswith("greenroom "))
        env = {
            name: given[re.fullmatch(r"\$\{\{ (.*) }}", value)[1]]
            for name, value in step.get("env", {}).items()
        }
        env |= {**os.environ, "GITHUB_STEP_SUMMARY": str(summary)}
        return subprocess.run(["bash", "-ec", step["run"]], cwd=repo.path, env=env).returncode

    model_server.respond(lambda seen: say("It is 180."))
    spec = {"llm": {"connection": "openai", "model": "scripted"}}
    spec["tests"] = [{"name": "hotel", "input": "Hotel limit?", "expect_contains": "180"}]
    repo.write("agents/desk.yaml", yaml.safe_dump(spec))
    greenroom("test", "agents/", "--record", env=model_server.env())

    assert (run("replay"), len(model_server.requests)) == (0, 1)
    assert summary.read_text().startswith("## Tests of `desk` passed")
    assert (run("ship"), len(model_server.requests)) == (0, 2)
    assert platform.get("/agents/desk")["prod"]

    login = {"GREENROOM_URL": platform.url, "GREENROOM_TOKEN": key.token}
    model_server.respond(lambda seen: say("No idea."))
    greenroom("test", "desk", "--markdown", summary, env=login, status=1)
    assert "**Failed** `hotel` (newly failing)" in summary.read_text()
