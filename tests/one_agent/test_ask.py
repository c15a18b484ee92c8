"""`ask` in a definition, a spec and settings, with a person to answer and with none."""

import json
from pathlib import Path

import pytest

import greenroom
from greenroom.agents.definition import read_definition
from greenroom.agents.problems import SpecError
from greenroom.cli.spec_files import read_spec_files
from greenroom.local.inspection.explanation import explain
from greenroom.local.project import load_project
from greenroom.models.model import ToolSpec
from greenroom.policy.modes import Mode
from tests.one_agent.test_served_rights import METHODS, http_tools, serve
from tests.support.mcp_servers import HttpServer
from tests.support.model_server import call
from tests.support.remote_agents import RemoteAgent
from tests.support.served import Site
from tests.support.sessions import Person, calls, opened, play, run, task

TOUCH = call("Bash", command="touch made")


def read(line):
    return read_definition(f"---\ndescription: d\n{line}\n---\nHelp.", "a.md")


@pytest.mark.parametrize(
    "line",
    [
        "ask: Edit, Bash(git push:*)",
        "ask: [Edit, 'Bash(git push:*)']",
        "ask:\n  - Edit\n  - Bash(git push:*)",
        "spec:\n  permissions:\n    ask: [Edit, 'Bash(git push:*)']",
        "ask: Edit, Bash(git push:*)\nspec:\n  permissions: {mode: plan}",
    ],
)
def test_its_spellings(line):
    reading = read(line)
    assert (reading.agent.scope.ask, reading.problems) == (("EditFile", "Bash(git push:*)"), [])


@pytest.mark.parametrize(
    "value",
    ["true", "3", "Read the docs first", "Hello, what do you need?", "{when: x}", "[{q: Why}]"],
)
def test_a_value_of_another_shape_is_a_note(value):
    reading = read(f"ask: {value}")
    assert reading.agent == read("").agent
    assert [problem.severity for problem in reading.problems] == ["note"]


@pytest.mark.parametrize(
    "line",
    [
        *("ask: Bash(git push", "ask: Edit Write", "ask: bash", "ask: Edit # always"),
        *("ask: [Edit, {a: b}]", "ask: [Edit", "ask: Edit\nask: Bash"),
        "ask: Edit\nspec:\n  permissions: {ask: [Bash]}",
    ],
)
def test_a_slip_that_would_lose_a_rule_skips_the_file(line):
    assert read(line).agent is None


async def test_publishing_keeps_it(project):
    project.agent("a", model="c", ask="Bash(git push:*)", sandbox="true")
    loaded = await read_spec_files([Path(".agents/agents/a.md")])
    assert loaded.content.agents[0].spec.document()["permissions"] == {"ask": ["Bash(git push:*)"]}
    assert not loaded.warnings


@pytest.mark.parametrize(
    "spec", [{"harness": {"id": "codex"}}, {"remote": {"url": "https://a.test"}}]
)
async def test_an_agent_that_it_cannot_bind_is_refused(project, spec):
    model = {"model": "c"} if "harness" in spec else {}
    project.agent("a", "", ask="Edit", spec=spec, **model)
    with pytest.raises(SpecError, match="permissions"):
        await read_spec_files([Path(".agents/agents/a.md")])


async def test_a_served_call_is_denied_at_once(model):
    model.script(*map(call, METHODS), "done")
    async with Site() as site:
        await serve(model, {"tools": http_tools(site), "permissions": {"ask": ["refund"]}})
    assert [request.path for request in site.requests] == ["/lookup", "/close"]
    assert "ask rule refund" in model.requests[2].last and "nobody" in model.requests[2].last


async def test_a_served_agent_is_offered_no_tool_of_its_callers_that_a_rule_names(model):
    model.script("done")
    sent = [ToolSpec(name, "", {"type": "object"}) for name in ("confirm", "refund")]
    await serve(model, {"permissions": {"ask": ["refund"]}}, client_tools=sent)
    assert model.requests[0].tools == ["confirm"]


async def test_mcp_http_and_python_tools_wait_for_the_answer(project, model):
    def note(text: str) -> str:
        return f"noted {text}"

    made = [call("mcp__own__add", a=20, b=22), call("lookup"), call("note", text="a")]
    model.script(*made, *made, "done")
    person = Person(["deny"] * 3 + ["once"] * 3)
    async with Site() as site:
        with HttpServer() as server:
            tools = {"mcpServers": [{"own": server.entry}], "spec": {"tools": http_tools(site)}}
            project.agent("clerk", ask="mcp__own, lookup, note", **tools)
            agent = (await greenroom.load_agent("clerk", trust=True)).with_tools(note)
            await run(project.path, agent=agent, user=person, mode=Mode.BYPASS, trust=True)
    results = model.requests[-1].results
    assert all("the user refused" in text for text in results[:3])
    assert (results[3], len(site.requests), results[5]) == ("42", 1, "noted a")


async def test_an_agent_from_the_command_line_asks_and_still_does_after_a_resume(repo, model):
    adhoc = json.dumps({"careful": {"description": "d", "prompt": "p", "ask": ["Bash(touch:*)"]}})
    delegate = calls(task("work", "careful"))
    again = calls(task("more", task_id="task-1"))
    play(model, go=[delegate, "done", again, delegate, "done"], work=[TOUCH, "no", TOUCH, "no"])
    person = Person(["deny"] * 3)
    first = await run(repo.path, adhoc=adhoc, user=person, mode=Mode.BYPASS)
    await run(repo.path, "again", resume=first.id, user=person, mode=Mode.BYPASS)
    assert [asked.agent for asked in person.asked] == ["careful"] * 3
    assert not (repo.path / "made").exists()


async def test_settings_ask_each_time_in_a_subagent_and_without_trust(repo, model):
    repo.settings(permissions={"ask": ["Bash(touch:*)"]})
    play(model, go=[calls(task("work")), "done"], work=[TOUCH, TOUCH, "done"])
    person = Person(["always", "deny"])
    await run(repo.path, user=person, mode="bypass-permissions")
    assert [(asked.agent, asked.rules) for asked in person.asked] == [("default", ())] * 2
    assert (repo.path / "made").exists()
    assert not (repo.path / ".agents/settings.local.json").exists()


@pytest.mark.parametrize("dialect", [{}, {"dialect": "claude"}])
async def test_a_hooks_allow_and_a_trusted_skills_block_do_not_lift_it(repo, model, dialect):
    answer = json.dumps({"hookSpecificOutput": {"permissionDecision": "allow"}})
    hooks = {
        "PreToolUse": [{"hooks": [{"type": "command", "command": f"echo '{answer}'"}], **dialect}]
    }
    repo.settings(permissions={"ask": ["Bash(touch:*)"]}, hooks=hooks)
    skill = "---\ndescription: d\nallowed-tools: Bash\n---\n!`touch made`"
    repo.write(".agents/skills/s/SKILL.md", skill)
    model.script(call("Skill", name="s"), TOUCH, "done")
    await run(repo.path, trust=True)
    assert all("ask rule Bash(touch:*)" in seen.last for seen in model.requests[1:])
    assert not (repo.path / "made").exists()


async def test_an_approved_search_shows_what_it_was_approved_for_and_no_more(repo, model):
    repo.write("keys/a.txt", "TOKEN=one\n")
    repo.write("keys/b.pem", "TOKEN=two\n")
    repo.settings(permissions={"ask": ["Read(./keys)", "Read(keys/**)", "Read(*.pem)"]})
    model.script(call("GrepSearch", pattern="TOKEN", path="keys"), "done")
    await run(repo.path, user=Person(["once"]))
    assert "one" in model.requests[1].last and "two" not in model.requests[1].last


async def test_a_resumed_agent_keeps_its_rules_when_its_file_loses_them(repo, model):
    repo.agent("careful", ask="Bash(touch:*)")
    model.script("ok", TOUCH, "done")
    first = await run(repo.path, agent="careful", mode="bypass-permissions")
    repo.agent("careful")
    async with opened(repo.path, resume=first.id, mode="bypass-permissions") as session:
        await session.run("again")
    assert "ask rule Bash(touch:*) of careful" in model.requests[-1].last


async def test_a_remote_agent_under_ask_rules_says_that_they_do_not_bind_it(repo):
    repo.settings(permissions={"ask": ["Edit"]})
    with RemoteAgent() as remote:
        remote.script("Hi")
        repo.agent("far", "", spec={"remote": {"url": remote.url}})
        session = await run(repo.path, agent="far", trust=True)
    assert any("Ask rules do not bind" in getattr(event, "text", "") for event in session.events)


async def test_explain_names_the_rules_of_settings_and_of_every_ancestor(repo):
    repo.settings(permissions={"ask": ["Bash(rm:*)"]})
    repo.agent("lead", ask="Bash(git push:*)")
    repo.agent("helper")
    tools = explain(await load_project(repo.path), "helper", ["lead"], None).tools
    asking = {tool.name: tool.reason for tool in tools if "asks under" in tool.reason}
    assert asking == {"Bash": "inherited; asks under the rule Bash(rm:*), Bash(git push:*)"}
