"""Where a run finds its agents, models, skills and secrets, through the Python API."""

import re

import pytest
import yaml

import greenroom
from greenroom.local.testing.run import Choices, prepare
from tests.support.evals import verdict
from tests.support.model_server import call, say
from tests.support.parts import ROOT
from tests.support.served import Site

CASE = {"input": "Hotel limit?", "expect_contains": "180"}
JUDGED = {"input": "Hotel limit?", "judge": "Gives it."}
LLM = {"connection": "openai", "model": "scripted"}
DEFINITION = """\
---
name: Travel Desk
description: Answers questions on travel.
{more}
sandbox: false
tests:
  - input: Hotel limit?
    expect_contains: 180
---
You are the travel desk.
"""


@pytest.fixture
def save(repo, model, monkeypatch):
    monkeypatch.chdir(repo.path)
    model.respond(lambda seen: verdict(True) if "the judge" in seen.system else say("180"))

    def save(name, content):
        (path := repo.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return name

    return save


async def test_a_definition_by_name_file_or_agent_on_the_terminals_model(save, model):
    save(".agents/skills/rates/SKILL.md", "---\nname: rates\ndescription: Rates\n---\nHotels: 180")
    save(".agents/agents/idle.md", "---\nname: idle\ndescription: Has no tests.\n---\nRest.")
    file = save(".agents/agents/desk.md", DEFINITION.format(more="skills: rates"))
    agent = await greenroom.load_agent("Travel Desk")
    for targets in (["Travel Desk"], ["travel-desk"], [file], [agent], []):
        report = await greenroom.run_tests(*targets)
        assert isinstance(report, greenroom.Report)
        assert (report.summary, report.warnings) == ("1 passed", [])
    assert "Hotels: 180" in model.requests[0].system


async def test_a_definitions_unserved_model_gives_way_with_a_warning(save):
    report = await greenroom.run_tests(save("desk.md", DEFINITION.format(more="model: sonnet")))
    assert report.results[0].model == "openai/scripted"
    assert "no connection serves the model sonnet" in report.warnings[0]


async def test_skills_and_sub_agents_come_from_the_files_and_the_workspace(save, model):
    save(".agents/agents/desk.md", DEFINITION.format(more=""))
    save(".agents/skills/tone/SKILL.md", "---\nname: tone\ndescription: Tone\n---\nBe brief.")
    boss = {"llm": LLM, "skills": ["tone", "law"], "sub_agents": ["travel-desk", "clerk"]}
    agents = [{"name": "boss", "spec": boss | {"tests": [CASE]}}, {"name": "clerk", "spec": {}}]
    file = save("team.yaml", {"skills": [{"name": "law", "content": "Obey."}], "agents": agents})
    model.script(call("ask_travel-desk", message="Limit?"))
    report = await greenroom.run_tests(file, "boss")
    assert [(result.agent, result.status) for result in report.results] == [("boss", "passed")]
    assert re.search("Be brief.*Obey", model.requests[0].system, re.S)
    assert model.requests[1].system == "You are the travel desk."
    assert [r.agent for r in (await greenroom.run_tests(file)).results] == ["boss", "clerk"]


@pytest.mark.parametrize(
    ("spec", "options", "models"),
    [
        ({"llm": {"connection": "gone"}}, {"model": "openai/a"}, ["a", "a"]),
        (
            {"llm": LLM | {"stage": {"model": "a"}, "prod": {"connection": "gone"}}},
            {},
            ["a", "scripted"],
        ),
        ({"judge": LLM}, {"model": "openai/a"}, ["a", "scripted"]),
        ({"llm": LLM, "judge": {"connection": "gone"}}, {"judge": "openai/b"}, ["scripted", "b"]),
    ],
)
async def test_which_models_run_and_judge(save, model, spec, options, models):
    report = await greenroom.run_tests(save("a.yaml", spec | {"tests": [JUDGED]}), **options)
    assert (report.status, [seen.model for seen in model.requests]) == ("passed", models)


async def test_productions_model_can_be_tested(save):
    file = save("a.yaml", {"llm": LLM | {"prod": {"model": "big"}}, "tests": [CASE]})
    report = await (await prepare(Choices(targets=[file], env="prod"))).run()
    assert [result.model for result in report.results] == ["openai/big"]


async def test_secrets_come_from_variables_and_private_hosts_must_be_allowed(
    save, model, monkeypatch
):
    model.respond(lambda seen: say(seen.last) if seen.turn else call("book"))
    async with Site() as site:
        headers = {"Authorization": "secret://crm-key"}
        tool = {"name": "book", "url": site.url, "method": "POST", "headers": headers}
        case = {"input": "Book.", "expect_regex": "^ok$"}
        file = save("a.yaml", {"llm": LLM, "tools": [tool], "tests": [case]})
        unset = await greenroom.run_tests(file, allow_hosts=["127.0.0.1"])
        assert "Set GREENROOM_SECRET_CRM_KEY" in unset.warnings[0]
        monkeypatch.setenv("GREENROOM_SECRET_CRM_KEY", "Bearer hush-hush")
        assert (await greenroom.run_tests(file)).status == "failed"
        assert site.requests == []
        report = await greenroom.run_tests(file, allow_hosts=["127.0.0.1"])
    assert (report.status, site.requests[0].headers["Authorization"]) == (
        "passed",
        "Bearer hush-hush",
    )
    assert "a POST to production's address" in report.warnings[0]


async def test_memory_lasts_for_the_run(save, model):
    model.script(
        call("memory__remember", content="Hotels: 180"), call("memory__recall", query="hotels")
    )
    await greenroom.run_tests(save("a.yaml", {"llm": LLM, "memory": {}, "tests": [CASE]}))
    assert model.requests[-1].results[-1] == "- Hotels: 180"


async def test_agents_of_an_apply_file_are_compared_by_slug(save):
    def team(*names):
        return {"agents": [{"name": n, "spec": {"llm": LLM, "tests": [CASE]}} for n in names]}

    new, old = save("new.yaml", team("a", "b")), save("old.yaml", team("c", "b"))
    report = await greenroom.run_tests(new, against=old)
    assert [(each.agent, each.verdict) for each in report.comparisons] == [("b", "inconclusive")]
    assert report.warnings == ["old.yaml has no agent to compare with a."]


@pytest.mark.parametrize(
    ("spec", "targets", "options", "message"),
    [
        ({}, ["gone.yaml"], {}, "gone.yaml: Cannot be read"),
        ({}, ["nobody"], {}, "No agent is named 'nobody'"),
        ({}, [], {}, "No definition in this workspace has `tests`"),
        ({}, ["a.yaml"], {"keyword": "zebra"}, "No case has 'zebra' in its name"),
        ({}, ["a.yaml"], {"model": "gone/x"}, "no connection serves the model 'gone/x'"),
        ({}, ["a.yaml"], {"judge": "mock"}, "The mock cannot judge"),
        ({}, ["a.yaml"], {"repeat": 0}, "from 1 to 100"),
        ({}, ["a.yaml"], {"against": "prod"}, "needs a server"),
        ({"llm": {"connection": "opnai"}}, ["a.yaml"], {}, "Did you mean 'openai'?"),
        ({"judge": {"connection": "gone"}}, ["a.yaml"], {}, "or pass --judge"),
        ({"skills": ["gone"]}, ["a.yaml"], {}, "there is no skill 'gone'"),
    ],
)
async def test_a_mistake_is_named_before_anything_runs(
    save, model, spec, targets, options, message
):
    save("a.yaml", {"llm": LLM, "tests": [JUDGED]} | spec)
    with pytest.raises(greenroom.GreenroomError, match=re.escape(message)):
        await greenroom.run_tests(*targets, **options)
    assert model.requests == []


async def test_a_definitions_own_servers_need_trust(save):
    async with Site() as site:
        servers = f"mcpServers:\n  - crm:\n      type: http\n      url: {site.url}/mcp"
        save(".agents/agents/desk.md", DEFINITION.format(more=servers))
        with pytest.raises(greenroom.GreenroomError, match="is not trusted"):
            await greenroom.run_tests("Travel Desk", allow_hosts=["127.0.0.1"])
        assert site.requests == []
        report = await greenroom.run_tests("Travel Desk", allow_hosts=["127.0.0.1"], trust=True)
    assert site.requests
    assert "MCP server crm could not be reached" in report.results[0].detail


async def test_the_example_in_the_docs_runs(save, model):
    example = (ROOT / "docs/reference/testing.md").read_text().split("```yaml\n")[1].split("```")[0]
    report = await greenroom.run_tests(save("travel-desk.yaml", example))
    assert report.summary == "2 passed", [result.detail for result in report.results]
