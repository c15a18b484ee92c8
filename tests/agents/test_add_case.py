"""A case is added to any agent's file, and nothing else in it changes."""

import json
import random
from pathlib import Path

import pytest

from greenroom.agents.add_case import add_case
from greenroom.agents.definition import read_definition
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec_files import read_agents
from greenroom.errors import ConfigError

CASE = {"input": "Hi", "expect_contains": "42"}
SPEC = {"instructions": "Smile 😀", "tests": [{"input": "old"}]}
# `§` is where the new text must go.
TESTS = [
    "# é 😀\nsandbox: true\n§",
    "tests:  # none yet\n§# on the sandbox\nsandbox: true\n",
    "tests:\n- input: old  # why\n  # repeat: 3\n§\n# on the sandbox\nsandbox: true\n",
    "tests:\n    -   input: |\n          old\n          # text\n\n§sandbox: true\n",
    "tests:\n  - input: &in old\n    judge: *in\n§",
    "tests:\n  -\n    input: a-b\n  - {input: old,\n     judge: kind}\n§",
    '"tests": [{input: old}§]  # one\n',
    "tests: [\n  {input: old}§,\n  ]\nsandbox: true\n",
]
FILES = [
    *(("a.yaml", f"instructions: Help\n{tests}") for tests in TESTS),
    *(("a.md", f"---\ndescription: Use when: asked\n{tests}---\nHelp\n---\n") for tests in TESTS),
    ("a.md", "\n---\n  description: d\n§---"),
    ("a.md", "---\n§---\nHelp"),
    ("a.md", '---\ntests:[{"input": "old"}§]\n---\nHelp'),
    ("a.md", "---\nspec:\n  tests:\n    - input: old\n§  sandbox: true\ncolor: red\n---\nHelp"),
    ("a.md", "---\nspec: {sandbox: true}\n§---\nHelp"),
    ("a.yaml", "instructions: |\n  No last line break§"),
    ("a.yaml", "name: A\n§"),
    (
        "x.yaml",
        "---\n---\nname: b\nspec: {}\n---\nname: a\nspec:\n  sandbox: true\n§owner: me\n...\n",
    ),
    ("x.yaml", "agents:\n- name: a\n  spec:\n    sandbox: true\n§- name: b\n"),
    (
        "x.yaml",
        "id: t\ndocument:\n  agents:\n  - name: b\n  - name: a\n    spec: {sandbox: true§}\n",
    ),
    ("a.json", '{"instructions": "Help"§}'),
    ("a.json", '{"sandbox": true, "tests": [§]}'),
    ("a.json", json.dumps(SPEC, indent=4).replace("}\n    ]", "}§\n    ]")),
    (
        "a.json",
        json.dumps({"name": "a", "spec": {"sandbox": True}}, indent="\t").replace("true", "true§"),
    ),
]


def cases(text, name):
    if name.endswith(".md"):
        return [Case.model_validate(case) for case in read_definition(text, name).agent.tests]
    return list(read_agents(text, name)["a"].tests)


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(("name", "marked"), FILES)
def test_it_is_only_inserted(name, marked, start, newline):
    before, after = (start + marked.replace("\n", newline)).split("§")
    text = add_case(before + after, Path(name), "a", CASE)
    assert text.startswith(before) and text.endswith(after)
    assert "\n" not in text.replace(newline, "")
    assert [case.input for case in cases(text, name)][-1] == "Hi"
    assert len(cases(text, name)) == len(cases(before + after, name)) + 1
    if name.endswith(".json"):
        json.loads(text.removeprefix(start))


@pytest.mark.parametrize("empty", ["", " []", " ~", " null"])
def test_an_empty_list_becomes_a_block(empty):
    text = add_case(f"tests:{empty}  # ours\nsandbox: true\n", Path("a.yaml"), "a", CASE)
    assert text == 'tests:  # ours\n  - input: Hi\n    expect_contains: "42"\nsandbox: true\n'


@pytest.mark.parametrize("empty", [" []", "[]", " ~", " []    # none yet"])
def test_so_does_one_in_a_definition(empty):
    text = f"---\ndescription: d\ntests:{empty}\n---\nWait.\n"
    changed = add_case(text, Path("d.md"), "d", {"input": "Hi"})
    comment = empty.partition("]")[2]
    assert changed == text.replace(f"tests:{empty}", f"tests:{comment}\n  - input: Hi")


def test_json_keeps_its_layout():
    text = add_case(json.dumps(SPEC, indent=4), Path("a.json"), "a", CASE)
    assert text == json.dumps(SPEC | {"tests": [*SPEC["tests"], CASE]}, indent=4)


def test_any_text_is_read_back_as_it_was_given():
    chance = random.Random(1)
    pieces = [
        *"\n\n\r\t  \xa0\u2028\x85\x1b#:'\"\\é😀",
        "---",
        "\n---\n",
        "tools: Bash",
        "null",
        "- ",
    ]
    for name, marked in FILES * 4:
        text = "".join(chance.choices(pieces, k=6))
        case = {"input": f"x{text}", "stubs": {"tool": text[::-1]}}
        changed = add_case(marked.replace("§", ""), Path(name), "a", case)
        assert cases(changed, name)[-1] == Case.model_validate(case).model_copy(
            update={"name": cases(changed, name)[-1].name}
        )


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_shared_list_is_refused(name):
    text = (
        "agents:\n- {name: a, spec: {tests: &all [{input: x}]}}\n- {name: b, spec: {tests: *all}}"
    )
    with pytest.raises(ConfigError, match="a list of its own"):
        add_case(text, Path("x.yaml"), name, CASE)


@pytest.mark.parametrize(
    ("text", "name", "case", "cause"),
    [
        ("sandbox: true", "b", CASE, "does not hold the agent b"),
        ("sandbox: [", "a", CASE, "Not valid YAML"),
        ("sandbox: true", "a", {"inptu": "x"}, "input"),
    ],
)
def test_bad_input_is_named(text, name, case, cause):
    with pytest.raises(ConfigError, match=cause):
        add_case(text, Path("a.yaml"), name, case)
