"""Markdown can say all that a spec can, and whatever is lost on the way is named."""

import json
from pathlib import Path

import pytest
import yaml

from greenroom.agents.definition_keys import KEYS, SPEC_ONLY
from greenroom.agents.problems import SpecError
from greenroom.agents.spec.schema import Spec
from greenroom.cli.spec_files import read_spec_files

EVERYTHING = {
    "llm": {"connection": "c", "model": "m", "temperature": 0.2, "fallback": [{"connection": "d"}]},
    "execution": {"effort": "low", "compact": False},
    "cors": {"origins": ["https://app.example.com"]},
    "instructions": "Help.",
    "skills": [{"name": "tone", "content": "Be brief."}],
    "mcps": ["crm"],
    "tools": [{"name": "refund", "url": "https://shop.example.com/refund", "method": "POST"}],
    "sub_agents": ["clerk"],
    "memory": {"scope": "team"},
    "plugins": ["weather"],
    "permissions": {"disallowed_tools": ["refund"]},
    "sandbox": {"max_cost_usd": 2},
    "delegation": {"background": False},
    "judge": {"connection": "j"},
    "tests": [{"input": "Hi", "expect_contains": "hello"}],
    "channels": ["slack"],
    "approvals": {"by": "caller"},
    "notify": {"url": "https://ops.example.com/hook", "secret": "secret://hook"},
    "triggers": [{"name": "nightly", "cron": "@daily", "task": "Tidy up."}],
    "knowledge": ["sha256:" + "0" * 64],
    "live_writes": False,
    "monitors": [{"name": "polite", "sample": 0.1, "judge": "It is polite."}],
}


async def published(project, name="a", model=None):
    loaded = await read_spec_files([Path(f".agents/agents/{name}.md")], model=model)
    specs = {agent.slug: agent.spec.document() for agent in loaded.content.agents}
    return specs, "\n".join(loaded.warnings)


@pytest.mark.parametrize(
    "spec",
    [
        EVERYTHING,
        {"harness": {"id": "codex", "connection": "c"}, "execution": {"max_turns": 9}},
        {"remote": {"url": "https://agents.example.com/agui", "dlp": "off"}},
    ],
)
async def test_frontmatter_takes_any_spec(project, spec):
    indented = yaml.safe_dump({"spec": spec})
    project.write(".agents/agents/a.md", f"---\ndescription: A\n{indented}---\n")
    assert (await published(project))[0] == {"a": Spec.model_validate(spec).document()}


def test_the_cases_above_and_the_hints_know_every_key_of_a_spec():
    assert {*EVERYTHING, "harness", "remote"} == set(Spec.model_fields)
    assert set(Spec.model_fields) - {*KEYS, *SPEC_ONLY} == {"permissions"}  # which is an error


async def test_the_two_spellings_join(project):
    spec = {"llm": {"temperature": 0}, "tools": EVERYTHING["tools"]}
    fields = {"model": "c/m", "maxTurns": "80", "disallowedTools": "refund", "sandbox": "true"}
    project.agent("a", "Help.", spec=spec, timeoutMinutes="5", **fields)
    specs, warnings = await published(project)
    assert specs["a"]["llm"] == {"connection": "c", "model": "m", "temperature": 0}
    assert specs["a"]["execution"] == {"max_turns": 80}
    assert specs["a"]["permissions"] == {"disallowed_tools": ["refund"]}
    assert (specs["a"]["delegation"], warnings) == ({"timeout_minutes": 5}, "")


async def test_a_harness_takes_the_definitions_model(project):
    project.agent("a", model="c/m", spec={"harness": {"id": "codex"}})
    harness = (await published(project))[0]["a"]["harness"]
    assert harness == {"id": "codex", "connection": "c", "model": "m"}


@pytest.mark.parametrize(
    ("fields", "spec", "said"),
    [
        ({"model": "c"}, {"llm": {"model": "m"}}, "model and spec.llm.model"),
        ({"tools": "Read"}, {"permissions": {"tools": []}}, "tools and spec.permissions.tools"),
        ({"sandbox": "true"}, {"sandbox": True}, "sandbox and spec.sandbox"),
        ({}, {"instructions": "Twice."}, "the text below the frontmatter and spec.instructions"),
        ({"model": "c"}, {"llm": {"temprature": 0}}, "Did you mean 'temperature'"),
        ({"model": "c", "sandbox": {"repos": ["x"]}}, {}, "is not a repository.s address"),
    ],
)
async def test_one_thing_said_twice_or_wrongly_is_an_error(project, fields, spec, said):
    project.agent("a", spec=spec, **fields)
    with pytest.raises(SpecError, match=said) as refused:
        await published(project)
    assert refused.value.errors[0].line > 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("sandbox", "workspace-write"),
        ("sandbox", {"enabled": True}),
        ("spec", "docs/plan.md"),
        ("spec", {"version": 1}),
        ("triggers", ["a phrase"]),
    ],
)
async def test_another_products_value_is_named_and_changes_nothing(project, key, value):
    project.agent("a", model="c")
    plain, _ = await published(project)
    project.agent("a", model="c", **{key: value})
    specs, warnings = await published(project)
    assert specs == plain
    assert any(key in line and "ignored" in line for line in warnings.splitlines())


async def test_a_key_that_is_dropped_or_nearly_spelt_is_named_with_the_fix(project):
    project.agent("a", model="c", harness="codex", test=[{"input": "x"}], color="red")
    _, warnings = await published(project)
    for fix in ("harness is ignored here: put it under `spec:`", "did you mean tests?", "color"):
        assert fix in warnings


@pytest.mark.parametrize(
    ("fields", "warned"),
    [
        ({}, True),
        ({"sandbox": "true"}, False),
        ({"sandbox": "false"}, False),
        ({"tools": []}, False),
    ],
)
async def test_a_definition_that_would_ship_without_its_tools_is_told(project, fields, warned):
    project.agent("a", model="c", **fields)
    assert ("none of the terminal's tools" in (await published(project))[1]) is warned


async def test_what_only_the_terminal_gives_is_named(project, home):
    (skill := home / ".agents/skills/mine").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Mine\n---\nPrivate.")
    project.write(".agents/settings.json", json.dumps({"permissions": {"deny": ["Read(.env)"]}}))
    project.agent("other")
    project.agent("a", model="c", sandbox="true")
    specs, warnings = await published(project)
    assert "skills" not in specs["a"]
    for lost in ("the skills mine", "delegate to other", "deny rules in settings"):
        assert lost in warnings


async def test_the_agents_that_task_names_come_along_on_their_parents_model(project):
    project.agent("a", model="c/m", sandbox="true", tools="Task(Code_Helper, a, fork)")
    project.agent("Code_Helper")
    project.agent("unnamed")
    specs, _ = await published(project)
    model = {"connection": "c", "model": "m"}
    assert {slug: spec["llm"] for slug, spec in specs.items()} == {"a": model, "code-helper": model}


@pytest.mark.parametrize("given", [["a.md"], ["kid.md", "a.md"], ["a.md", "kid.md"]])
async def test_a_subagent_gets_its_parents_sandbox_and_so_keeps_its_limits(project, given):
    project.write(".agents/skills/tone/SKILL.md", "---\ndescription: Tone\n---\nBe brief.")
    project.agent("a", model="c/m", sandbox="true", tools="Task(kid)")
    limits = {"timeoutMinutes": 2, "background": "false", "maxTurns": 99}
    project.agent("kid", **limits)
    lent = await read_spec_files([Path(".agents/agents", name) for name in given])
    [said] = [text for text in lent.warnings if "kid.md" in text and "Only the" not in text]
    assert "gets `sandbox: true` from a" in said
    project.agent("kid", sandbox="true", **limits)
    written, _ = await published(project)
    assert {agent.slug: agent.spec.document() for agent in lent.content.agents} == written
    assert written["kid"]["delegation"] == {"timeout_minutes": 2, "background": False}


REFUND = {"name": "refund", "url": "https://shop.example.com"}


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"permissions": {"disallowed_tools": ["refnd"]}}, "no tool 'refnd'. Did you mean refund?"),
        ({"permissions": {"disallowed_tools": ["Refund"]}}, "Did you mean refund?"),
        ({"permissions": {"disallowed_tools": ["bash(rm:*)"]}}, "Did you mean Bash?"),
        ({"permissions": {"tools": ["Raed"]}}, "Did you mean ReadFile?"),
        ({"permissions": {"disallowed_tools": ["Bash(rm:*), WebFetch"]}}, "is not one tool"),
        ({"permissions": {"tools": ["refund", "Task(a, b)", "mcp__a", "WebSearch", "tally"]}}, ""),
        ({"sandbox": True, "tools": [REFUND | {"name": "Bash"}]}, "takes the place of its own"),
        (
            {"sandbox": True, "llm": {"max_steps": 3}, "execution": {"max_turns": 9}},
            "does not use llm.max_steps",
        ),
        (
            {
                "harness": {"id": "claude-code", "connection": "c", "model": "claude-haiku-4-5"},
                "execution": {"effort": "high"},
            },
            "sends no effort to claude-haiku-4-5",
        ),
    ],
)
async def test_what_a_spec_says_in_vain_is_named(project, spec, said):
    file = project.write("a.yaml", yaml.safe_dump({"tools": [REFUND]} | spec))
    warnings = (await read_spec_files([Path(file)])).warnings
    assert [said in text for text in warnings] == ([True] if said else [])


async def test_a_subagent_of_two_parents_on_different_models_must_name_its_own(project):
    for name in "ab":
        project.agent(name, model=f"c/{name}", sandbox="true", tools="Task(helper)")
    project.agent("helper")
    with pytest.raises(SpecError, match=r"helper.md: model: is needed"):
        await read_spec_files([Path(".agents/agents")])


async def test_the_flag_fills_a_specs_empty_connection_and_no_other(project):
    agents = {"empty": {"temperature": 0, "model": "own"}, "set": {"connection": "d"}}
    entries = [{"name": name, "spec": {"llm": llm}} for name, llm in agents.items()]
    file = project.write("t.yaml", json.dumps({"id": "t", "document": {"agents": entries}}))
    loaded = await read_spec_files([file], model="c")
    assert [agent.spec.llm.document() for agent in loaded.content.agents] == [
        {"connection": "c", "model": "own", "temperature": 0},
        {"connection": "d"},
    ]
