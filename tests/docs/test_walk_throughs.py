"""The manual's steps, taken from its own text and typed into a shell, on a scripted model."""

import re
import subprocess
from pathlib import Path

import pytest

from greenroom.local.project import load_project
from greenroom.local.settings import BadSettings
from tests.support.command import Greenroom, wait_until
from tests.support.evals import need_sandbox, verdict
from tests.support.model_server import KEY, Call, Turn, call, say
from tests.support.parts import ROOT
from tests.support.platform import PlatformServer
from tests.support.reader import Reader


@pytest.fixture
def reader(repo, model_server):
    with Reader(repo.path, model_server) as reader:
        yield reader


@pytest.fixture
def platform(tmp_path, reader):
    with PlatformServer(tmp_path / "data") as server:
        reader.env |= server.env
        yield server


def test_the_readmes_one_file_does_all_that_it_says(reader, repo, model_server, gitea):
    finding = "An injection: the input runs as code."
    look = Call("Bash", {"command": "cat users.py; git diff HEAD~"})
    write = Call("Bash", {"command": "touch a"})

    def answer(seen):
        if seen.system.startswith("You are the judge"):
            return verdict(True)
        if "Read the change." in seen.system:
            reviews.append(seen)
            return say(finding) if seen.turn else Turn(calls=[look, write])
        assert "reviewer: Reviews a change for bugs." in seen.raw.decode()
        task = {"description": "Review", "prompt": "Look", "subagent_type": "reviewer"}
        return say(seen.last) if seen.turn else call("Task", **task, background=False)

    need_sandbox()
    reviews = []
    model_server.respond(answer)
    repo.write("notes.txt", "A change of mine")
    repo.commit()
    app = gitea.create({"app.py": "x = 1\n"}, private=False)
    app.commit({"app.py": "x = eval(input())\n"})
    app.push("HEAD:refs/heads/YOUR-BRANCH")
    reader.swaps |= {"https://github.com/YOU/APP": app.url, "https://github.com": gitea.url}
    reader.swaps["YOUR-KEY"] = KEY
    reader.env["ANTHROPIC_BASE_URL"] = model_server.root
    reader.use_forks()

    install, export, trust, run, delegate, test = reader.steps("README.md", "")
    assert install.startswith("uv tool install .")  # `make test-package` does that
    reader.type(export)
    reader.type(trust)
    ran = reader.type(run)
    assert ran.stdout.strip() == finding and "warning" not in ran.stderr.lower()
    assert "+A change of mine" in reviews[-1].results[0]
    assert finding in reader.type(delegate).stdout
    assert "1 passed" in reader.type(test).stdout
    assert "DELETE FROM users" in reviews[-1].results[0]

    serve, login, connect, ship, chat, job, monitors = reader.steps("README.md", "Ship it")
    ours = ("--port", 0, "--allow-host", gitea.host)
    with Greenroom(repo.path).start(*serve.partition("#")[0].split()[1:], *ours) as server:
        try:
            greeting = ""
            while "#link=" not in greeting:
                greeting += (line := server.stdout.readline())
                assert line, server.stderr.read()
            url = reader.swaps["http://127.0.0.1:8090"] = re.search(r"http://\S+", greeting)[0]
            reader.type(login, answer=re.search(r"gr_\S+", greeting)[0])
            reader.type(f"{connect} --base-url {model_server.root}")
            shipped = reader.type(ship)
            assert f"{url}/gw/reviewer/v1" in shipped.stdout and "Warning" not in shipped.stderr
            assert finding in reader.type(chat).stdout
            assert finding in reader.type(job).stdout
            assert "+x = eval(input())" in reviews[-1].results[0]
            wait_until(lambda: re.search(r"v1 +100% .* 2 +0 +0\n", reader.type(monitors).stdout))
        finally:
            server.kill()
    in_the_terminal, _, _, _, *others = (seen.body["tools"] for seen in reviews)
    assert len(in_the_terminal) == 11 and all(tools == in_the_terminal for tools in others)
    refusals = [seen.results[1] for seen in reviews if seen.turn]
    assert len(refusals) == 6 and all("not allowed in read-only mode" in text for text in refusals)
    assert {seen.model for seen in reviews} == {"claude-sonnet-5-5"}


def test_a_reader_who_skipped_the_key_is_told_to_set_it(reader, greenroom):
    reader.steps("README.md", "")
    said = greenroom("test", "reviewer", "--trust", status=2).stderr
    assert "set ANTHROPIC_API_KEY" in said and "Write it as" not in said


def test_a_projects_deny_rule_holds_at_once_and_its_allow_rule_after_trust(
    reader, repo, greenroom, model
):
    def denied():
        model.script(call("ReadFile", path=".env"), call("Bash", command="make test"), "Done.")
        return [
            each["tool"] for each in greenroom("code", "-p", "Go", "-o", "json").json["denials"]
        ]

    repo.write(".env", "PASSWORD=swordfish\n")
    look, trust = reader.steps("docs/reference/security.md", "In the terminal")
    assert "Bash(make test)" in reader.type(look).stdout
    assert denied() == ["ReadFile", "Bash"]
    reader.type(trust)
    assert denied() == ["ReadFile"]


def test_a_websites_key_can_only_call_its_agent_within_limits(reader, platform):
    platform.staged("faq")
    platform.staged("payroll")
    steps = reader.steps("docs/reference/security.md", "Before others can reach a server")
    printed = "".join(reader.type(command, answer="a-secret").stdout for command in steps)
    website = platform.with_token(re.search(r"gr_\S+", printed)[0])
    statuses = {
        slug: website.http.get(f"{website.gateway(slug)}/v1/models", headers=website.headers)
        for slug in ("faq", "payroll")
    }
    assert (statuses["faq"].status_code, statuses["payroll"].status_code) == (200, 403)
    website.get("/agents/faq", status=403)
    limits = platform.get("/budgets") + platform.get("/rate-limits")
    assert [limit["key_name"] for limit in limits] == ["website", "website"]
    assert [secret["hosts"] for secret in platform.get("/secrets")] == [["crm.example.com"]]


def test_moving_from_pw_code(reader, model_server):
    model_server.script(call("Bash", command="git log --oneline"), "The project began.")
    *_, ran = map(reader.type, reader.steps("docs/guide/moving.md", "From `pw code`"))
    assert ran.stdout.strip() == "The project began."
    last = model_server.requests[-1]
    assert last.model == "qwen3-coder" and "Start the project" in last.last


def test_moving_from_claude_code(reader, repo, model):
    (Path.home() / ".claude/commands").mkdir(parents=True)
    (Path.home() / ".claude/commands/mine.md").write_text("My own way.")
    repo.write("CLAUDE.md", "Use tabs.\n")
    repo.write(".claude/skills/style/SKILL.md", "---\ndescription: Style\n---\nBe brief.\n")
    repo.write(
        ".claude/agents/reviewer.md",
        """\
        ---
        name: reviewer
        description: Reviews changes
        tools: Read, Grep, WebSearch
        model: sonnet
        skills: style
        ---
        Find bugs.
        """,
    )
    repo.write(
        ".claude/settings.json",
        """{
          "includeCoAuthoredBy": false,
          "model": "opus",
          "permissions": {
            "allow": ["Bash(npm run test:*)", "WebSearch"],
            "ask": [],
            "deny": ["Read(./.env)"]
          },
          "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch stopped"}]}]}
        }""",
    )
    task = call("Task", description="Review", prompt="Look", subagent_type="reviewer")
    task.calls[0].arguments["background"] = False
    model.script(task, "No bugs.", "It found none.")
    *_, ran, own = map(reader.type, reader.steps("docs/guide/moving.md", "From Claude Code"))
    assert "1 agent and 2 skills" in own.stdout
    assert ran.stdout.strip() == "It found none." and (repo.path / "stopped").exists()
    reviewer = model.requests[1]
    assert sorted(reviewer.tools) == ["GrepSearch", "ReadFile"]
    assert all(text in reviewer.system for text in ("Use tabs.", "Be brief.", "Find bugs."))


@pytest.mark.parametrize("limit", [{"defaultMode": "plan"}])
async def test_a_limit_of_claude_codes_that_would_not_hold_is_an_error(repo, limit):
    repo.settings(permissions={"allow": ["Bash(git:*)"], **limit})
    with pytest.raises(BadSettings, match="would be ignored"):
        await load_project(repo.path)


def test_moving_from_agent_hangar(reader, platform, model_server):
    model_server.respond(lambda seen: say("It is $180."))
    steps = reader.steps("docs/guide/moving.md", "From Agent Hangar")
    *_, created = (reader.type(command, answer=KEY) for command in steps)
    website = platform.with_token(re.search(r"gr_\S+", created.stdout)[0]).openai("faq", "prod")
    question = {"role": "user", "content": "What is the hotel limit?"}
    answer = website.chat.completions.create(model="faq", messages=[question])
    assert answer.choices[0].message.content == "It is $180."


def test_make_run_answers_on_the_mock_and_says_how_to_add_a_model():
    command = ["make", "--silent", "--assume-old=.venv/.ready", "run"]
    ran = subprocess.run(command, cwd=ROOT, input="", capture_output=True, text=True, check=True)
    assert ran.stdout == "[mock] Hello\n" and "greenroom init" in ran.stderr
