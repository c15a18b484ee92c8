"""YAML as people type and save it."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from greenroom.agents.problems import SpecError
from greenroom.agents.scalars import as_json
from greenroom.agents.spec_files import load_files
from greenroom.agents.yaml_text import read_yaml, write_yaml

CLEAN = "instructions: |\n  Olá 😀\n  there\nllm:\n  max_steps: 3\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_files([tmp_path / "a.yaml"]).content.agents[0].spec

    return read


@pytest.mark.parametrize(
    "typed", ["180", "no", "off", "true", "1.10", "007", "12:30", "2026-01-02"]
)
def test_text_stays_as_it_was_typed(read, typed):
    expected = read(f"tests:\n- input: x\n  expect_contains: {typed}").tests[0].expect_contains
    assert (expected, type(expected)) == (typed, str)


def test_switches_and_numbers_are_read_where_they_are_wanted(read):
    assert read("remote: {url: 'https://example.com', dlp: off}").remote.dlp == "off"
    spec = read("llm: {vision: no, temperature: .5}\nexecution: {light_model: false}\nskills:")
    assert spec.document() == {
        "llm": {"vision": False, "temperature": 0.5},
        "execution": {"light_model": "off"},
    }


def test_free_form_values_get_their_json_types(read):
    spec = read("""
        tools:
        - name: t
          url: https://example.com
          parameters:
            additionalProperties: no
            properties:
              country: {type: string, enum: [NO, 1], maxLength: 2, description: 2026}
              title: {type: integer, default: 5}
        tests: [{input: x, stubs: {t: {ok: true, n: 1.5, zip: 007, id: "7"}}}]
    """)
    assert spec.tools[0].parameters == {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "country": {
                "type": "string",
                "enum": ["NO", "1"],
                "maxLength": 2,
                "description": "2026",
            },
            "title": {"type": "integer", "default": 5},
        },
    }
    assert spec.tests[0].stubs == {"t": {"ok": True, "n": 1.5, "zip": "007", "id": "7"}}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        f"# About\n---\n{CLEAN}...\n---\n",
        CLEAN.replace("3\n", "3\t# few\n"),
        CLEAN.replace(": 3\n", ":\t3\t\n"),
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved).document() == {"instructions": "Olá 😀\nthere\n", "llm": {"max_steps": 3}}


def test_anchors_and_merge_keys(read):
    spec = read("tests:\n- &base {name: a, input: &hi Hi, repeat: 2}\n- {name: *hi, <<: *base}")
    assert spec.tests[1].document() == {"name": "Hi", "input": "Hi", "repeat": 2}


def test_all_faults_come_at_once_with_path_line_and_suggestion(read):
    with pytest.raises(SpecError) as caught:
        read(
            "llm:\n  conection: x\n  max_steps: 99\nsub_agents: [a]\n"
            "tests:\n  - name: t\ninstructions: one\ninstructions: two\n"
        )
    assert [(fault.line, fault.path, fault.message) for fault in caught.value.errors] == [
        (2, "llm.conection", "is not a known field. Did you mean 'connection'?"),
        (3, "llm.max_steps", "must be at most 40."),
        (4, "sub_agents[0]", "an agent cannot list itself."),
        (6, "tests[0].input", "is required."),
        (8, "instructions", "is set twice, here and on line 7. Keep one."),
    ]


def doubling(levels):
    return "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(levels)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("llm:\n\tmodel: x", "a.yaml:2: .*spaces, not tabs"),
        ("```yaml\nllm: {}\n```", "Remove the ``` lines"),
        ("llm:\n  model:\xa0x\n  vision: no", "Line 2 has a no-break space"),
        ("instructions: @team", "Quote text that starts with '@'"),
        ("instructions: Note: be kind", "quote text"),
        ('tests: [{input: x, expect_regex: "\\d"}]', "single quotes"),
        ("tests:\n- input: x\n  expect_contains: #1", "is blank"),
        ("instructions: !include other.md", "tags are not supported"),
        ("instructions: {{name}}", "Quote a value"),
        ("a: &a [*a]", "ends before it"),
        ("# nothing", "is empty"),
        ("- a", "Expected a mapping"),
        ("instructions: ação".encode("cp1252"), "Save it as UTF-8"),
        ("a: b\x07", "U\\+0007 is not text"),
        ('"\\e[2J": x', r"\\x1b\[2J: is not a known field"),
        ("a: " + "[" * 100, "more than 40 levels"),
        ("a: &a x\nb: [" + "*a," * 1001 + "]", "more than 1,000 aliases"),
        (doubling(18), "too large"),
        (f"a: &a {'x' * 3000}\nb: [{'*a,' * 900}]", "too large"),
        ("#" * (2**21 + 1), "too large"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_cannot_be_read_says_why(read, text, message):
    with pytest.raises(SpecError, match=message):
        read(text)


TEXT = st.text(
    st.sampled_from("a é😀\n\r\t:#-'\"<1.e\x85\u2028\ufeff"), max_size=6
) | st.sampled_from(["no", "null", "~", "<<", "1e3", "tRue", ".NaN", "0x1f", "="])
JSON = st.recursive(
    TEXT | st.booleans() | st.none() | st.integers(-(2**63), 2**63) | st.floats(-1e30, 1e30),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@given(JSON)
def test_what_is_exported_reads_back_the_same(value):
    text = write_yaml({"v": value})
    assert as_json(read_yaml(text)[0].value) == yaml.safe_load(text) == {"v": value}


def lines_of(characters):
    line = st.text(st.sampled_from(characters), max_size=5) | st.just("word " * 30)
    return st.lists(line, min_size=2, max_size=5).map("\n".join)


def written(prompt):
    """Checks that it reads back the same in each place, and returns its lines at the first."""
    spec = {"instructions": prompt, "tests": [{"input": prompt}, [prompt]]}
    text = write_yaml(spec)
    assert read_yaml(text)[0].value == yaml.safe_load(text) == spec
    assert not read_yaml(text)[0].warnings
    return text.partition("\ntests:\n")[0].split("\n")


@given(lines_of("a é😀\t\xa0\u200d\U0010ffff#:-.'\"\\"))
def test_a_prompt_stays_a_block_with_any_white_space(prompt):
    header, *lines = written(prompt)
    assert header.startswith("instructions: |")
    assert [line[2:] for line in lines] == prompt.removesuffix("\n").split("\n")


@given(lines_of("a 😀\t\r\x1b\x7f\x85\x9d\u2028\ufeff\uffff#-'\"\\"))
def test_a_prompt_that_no_block_can_hold_keeps_its_lines(prompt):
    assert len(written(f"\r\n{prompt}.")) == prompt.count("\n") + 2


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("line", "lost"),
    [
        ("instructions: Send people to the #support channel", "#support channel"),
        ("instructions: Press # to go on.", "# to go on."),
        ("expect_contains: see #support", "#support"),
        ("system: #1 rule", "#1 rule"),
        (r"order: ORD #\d+", r"#\d+"),
        ("result: Ask in #help", "#help"),
        ("- Order #1042", "#1042"),
        ("instructions: Be brief. # Agreed with support.", None),
        ("instructions: Be brief # for now", None),
        ("instructions: Be brief  #todo", None),
        ("instructions: 'Ask in #support' #quoted", None),
        ("instructions: | #block\n    Ask in #support", None),
        ("instructions: Learn C# first", None),
        ("model: gpt-5 #cheap", None),
        ("max_steps: 5 #10", None),
        ("cron: 0 9 * * 1 #mondays", None),
        ("tools: #none yet", None),
    ],
)
def test_text_that_a_hash_cuts_gets_a_warning_and_a_comment_none(line, lost, newline):
    [document] = read_yaml(f"\ufeff# Olá 😀\nat:\n  {line}\n".replace("\n", newline))
    found = [(each.line, repr(lost) in each.message) for each in document.warnings]
    assert found == ([(3, True)] if lost else [])


def test_a_cut_is_reported_in_a_spec_a_definition_and_a_dataset(tmp_path):
    files = {
        "a.yaml": "instructions: Ask in #support\ntests: [{file: rows.yaml}]",
        "b.md": "---\ndescription: In #help\nmodel: main\ntests:\n- input: Order #12\n---\nGo.",
        "rows.yaml": "- input: Hi\n  expect_contains: Order #34",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    warnings = load_files([tmp_path / "a.yaml", tmp_path / "b.md"]).warnings
    cut = [each.split("/")[-1].partition(" for a")[0] for each in warnings if "is cut" in each]
    assert cut == [
        "a.yaml: line 1: instructions: is cut: YAML takes '#support'",
        "b.md: line 5: tests[0].input is cut: YAML takes '#12'",
        "rows.yaml:2: expect_contains: is cut: YAML takes '#34'",
    ]
