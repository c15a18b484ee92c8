"""Cases in a file, however it was saved."""

import gc
import json
import tracemalloc
from pathlib import Path

import pytest

from greenroom.agents.problems import SpecError
from greenroom.agents.resolve import resolve
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.live_writes import live_writes
from greenroom.agents.spec_files import load_files
from greenroom.evals.changed_cases import changed_cases
from greenroom.evals.selection import Quota, cases_of
from tests.support.files import write_files

COLUMNS = {"input": "Question", "expect_contains": "Answer"}
CSV = 'Question,Answer,expect_no_calls\nWhich code?,0180,refund\n"Café, or\n""tea""?",1.50,\n'
CASES = [
    {"input": "Which code?", "expect_contains": "0180", "expect_no_calls": ["refund"]},
    {"input": 'Café, or\n"tea"?', "expect_contains": "1.50"},
]
JSON_LINES = (
    '{"Question": "Which code?", "Answer": "0180", "expect_no_calls": ["refund"]}\n'
    '{"question": "Café, or\\n\\"tea\\"?", "Answer": 1.50, "expect_no_calls": null}\n'
)
YAML = """\
- {Question: 'Which code?', Answer: 0180, expect_no_calls: refund}
- Question: "Café, or\\n\\"tea\\"?"
  Answer: 1.50
"""


class Loaded:
    def __init__(self, path):
        loaded = load_files([path])
        self.spec, self.files = loaded.content.agents[0].spec, loaded.files.contents
        self.warnings = loaded.warnings
        self.bundle = Bundle(slug="a", spec=self.spec)
        self.cases = cases_of(self.spec, files=self.files)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, file="cases.csv", *, before=(), spec=None, **entry):
        tests = [*before, {"file": file, **entry}]
        write_files(
            tmp_path, {file: content, "a.json": json.dumps({"tests": tests} | (spec or {}))}
        )
        return Loaded(Path("a.json"))

    return load


def separated_by(separator):
    return CSV.replace(",", separator).replace(f"Café{separator}", "Café,")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("cases.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("cases.csv", CSV.replace("\n", "\r").strip()),
        ("CASES.CSV", "sep=;\n" + separated_by(";")),
        ("cases.csv", separated_by("\t")),
        ("cases.tsv", separated_by("\t")),
        ("cases.csv", separated_by(", ")),
        ("cases.csv", separated_by("|").replace("calls\n", "calls\n---|---|---\n")),
        ("cases.csv", f"Support cases,,\n\n{CSV}"),
        ("cases.csv", CSV.replace("refund\n", "refund,,\n\n,,\n") + ",,\n"),
        ("cases.csv", CSV.replace("refund\n", "refund\nQuestion,Answer,expect_no_calls\n")),
        ("cases.csv", CSV.replace("Answer,expect_no_calls", " ANSWER ,Expect No-Calls,_owner")),
        ("cases.jsonl", JSON_LINES),
        ("cases.jsonl", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n")),
        ("cases.yaml", YAML),
    ],
)
def test_every_way_of_saving_gives_the_same_bundle(load, file, content):
    clean = load(CSV, name="support", columns=COLUMNS)
    other = load(content.encode(), file, name="support", columns=COLUMNS)
    assert [
        case.model_dump(include=set(CASES[0]), exclude_unset=True) for case in other.cases
    ] == CASES
    assert (other.bundle.hash, other.warnings) == (clean.bundle.hash, [])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("c.csv", CSV.encode("cp1252"), "c.csv:3: The file is not UTF-8 text."),
        ("c.csv", CSV.encode("utf-16-le")[:40], "Save it as UTF-8"),
        ("c.xlsx", b"PK", "Save a spreadsheet as 'CSV UTF-8'."),
        ("c.csv", "", "The file is empty."),
        ("c.csv", "input,judge\n", "c.csv: has no row."),
        ("c.csv", "Question,Answer\na,b", "No row is a header that names a field of a case"),
        ("c.csv", "```csv\ninput\na\n```", "Remove the ``` lines"),
        ("c.csv", "input,judge,judge\na,b,c", "The header has 'judge' twice."),
        ("c.csv", "input,judge,Judge\na,b,c", "row 2, 'Judge': gives `judge`, as 'judge' does."),
        ("c.csv", "input,expect_contain\na,b", "would check nothing. If it is `expect_contains`"),
        ("c.csv", 'input,judge\n"a\nb",c\nd,e,f', "c.csv:4: row 3: has 3 cells"),
        ("c.csv", 'input,judge\n"a,b\nc,d', "c.csv:2: row 2: cannot be read"),
        ("c.csv", "input,judge\n,b", "row 2, input: is empty."),
        ("c.csv", "input,judge\na,b\nTotal", "row 3: has no check, and ends early."),
        ("c.csv", "input,repeat\na,n/a", "row 2, repeat: 'n/a' must be a whole number."),
        (
            "c.csv",
            "input,Expect Regex\na,(",
            "row 2, 'Expect Regex' (expect_regex): is not a valid",
        ),
        ("c.csv", "input,expect_no_calls\na,[“refund”]", "has curly quotes"),
        ("c.csv", "input,expect_no_calls\na,n/a", "'n/a' must be JSON or YAML such as [a, b]"),
        ("c.csv", "name,input\nx,a\nx,b", "row 3, name: 'x' is already the name of row 2."),
        ("c.csv", "input,workspace.repo\na,https://git.example/a", "row 2: https://git.example/a"),
        ("c.csv", "input,workspace.dir\na,lost", "row 2, workspace.dir: 'lost' does not exist"),
        ("c.jsonl", '{"input": "a"}\n{"input": "b",}', "c.jsonl:2: row 2: not valid JSON"),
        ("c.jsonl", '[{"input": "a"}]', "starts a list. Write each case as one object"),
        ("c.jsonl", '{"prompt": "a"}', "input: is required, and the row has 'prompt'."),
        ("c.yaml", "tests:\n- input: a", "Write the cases as a list with no key above it"),
        ("c.yaml", "- input: a\n- input: b\n  expect_contains: #1", "c.yaml:2: row 2, expect_con"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(load, file, content, message):
    with pytest.raises(SpecError) as refused:
        load(content, file)
    assert message in str(refused.value)


def test_the_entry_is_checked_against_the_file(load):
    with pytest.raises(SpecError, match=r"no column 'Answers'.* Did you mean 'Answer'\?"):
        load(CSV, columns=COLUMNS | {"expect_contains": "Answers"})
    with pytest.raises(SpecError, match=r"For 95%, write 0\.95"):
        load(CSV, min_pass_rate=95)


def test_whatever_goes_unused_or_unchecked_is_named(load):
    above, unused, unchecked = load("a,b,c\ninput,judge,Owner\nd,e,f\ng,,\n").warnings
    assert above.startswith("cases.csv: What is above the header is not read: row 1.")
    assert "These columns are not used: 'Owner'." in unused
    assert "Any answer passes where there is no check: row 4." in unchecked


def test_cells_hold_lists_and_mappings_and_the_entry_gives_defaults(load):
    table = """\
input;turns;expect_calls;expect_json;stubs.lookup;repeat
a;;lookup, refund;"{""type"": ""object""}";0180;
;[{input: b, expect_contains: 007}];{tool: refund, arguments: {order: 17}};;"{""total"": 1.5}";1
"""
    first, second = load(table, repeat=3, stubs={"refund": "done", "lookup": "none"}).cases
    assert (first.expect_calls, first.expect_json) == (["lookup", "refund"], {"type": "object"})
    assert (first.stubs, first.repeat) == ({"refund": "done", "lookup": "0180"}, 3)
    assert (second.stubs["lookup"], second.repeat) == ({"total": 1.5}, 1)
    assert second.turns[0].expect_contains == "007"
    assert second.expect_calls[0].arguments == {"order": 17}


def test_a_row_keeps_its_name_wherever_it_stands(load):
    long = "Why " * 20
    rows = ["a,1,", "b,1,customer-1", "b,1,customer-2", f"{long}x,1,", f"{long}y,1,", "hello,1,"]

    def version(rows, **entry):
        text = "\n".join(["input,expect_contains,user", *rows])
        return load(text, before=[{"name": "hello", "input": "Hello."}], **entry)

    old = version(rows)
    assert len(set(old.cases.names)) == 7
    assert (old.cases.names[1], old.cases.names[-1]) == ("a", "hello (cases.csv)")

    def changes(new):
        return changed_cases(old.bundle, new.bundle, lambda refs: old.files | new.files)

    assert changes(version(["new,1,", *reversed(rows)])) == ([], [])
    assert changes(version(["a,2,", *rows[1:-1]])) == (["hello (cases.csv)"], ["a"])
    assert changes(version(rows, min_pass_rate=0.5)) == ([], ["cases.csv (lower min_pass_rate)"])


def test_each_model_has_its_own_quota_of_the_cases_that_were_selected(load):
    text = "input\n" + "".join(f"order {number}\n" for number in range(100))
    llm = {"connection": "main", "fallback": [{"connection": "spare"}]}
    loaded = load(text, judge="Polite.", min_pass_rate=0.07, spec={"llm": llm})
    quota = Quota(100, 0.07)
    assert loaded.cases.quotas == {"cases.csv": quota, "cases.csv (fallback 1: spare)": quota}
    assert (quota.needed, loaded.cases[-1].dataset) == (7, "cases.csv (fallback 1: spare)")
    assert cases_of(loaded.spec, ["ORDER 9"], files=loaded.files).quotas["cases.csv"].cases == 11
    assert len(cases_of(loaded.spec, ["cases.csv"], files=loaded.files)) == 200


def test_ten_thousand_rows_are_listed_without_becoming_cases(load):
    text = "input\n" + "".join(f"order {number}\n" for number in range(10_000))
    loaded = load(text, judge="Polite.")
    tracemalloc.start()
    cases = cases_of(loaded.spec, files=loaded.files)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (len(cases), cases[-1].input) == (10_000, "order 9999")
    assert held < 400 * len(cases)
    with pytest.raises(SpecError, match="more than 10,000 rows"):
        load(f"{text}one more\n")


def test_a_definition_has_datasets_too_and_a_folder_does_not_take_one_for_a_spec(tmp_path):
    definition = "---\ndescription: Helps.\nmodel: main\ntests:\n  - file: cases.yaml\n---\nHelp.\n"
    write_files(
        tmp_path, {"helper.md": definition, "cases.yaml": "- {input: Hello., judge: Kind.}"}
    )
    assert Loaded(tmp_path).cases.names == ["Hello."]


def test_rows_count_for_live_writes_and_for_the_default_effort(load):
    def seen(rows, **entry):
        refund = {"name": "refund", "method": "POST", "url": "https://shop.example/refunds"}
        loaded = load(
            f"input,stubs.refund,workspace.check\n{rows}", spec={"tools": [refund]}, **entry
        )
        writes = [each.tool.name for each in live_writes(loaded.bundle, cases=loaded.cases)]
        return writes, resolve(loaded.bundle, "stage").options.effort

    assert seen("One,ok,\nTwo,ok,\n", has_workspaces=True) == ([], None)
    assert seen("One,ok,\nTwo,,make test\n") == (["refund"], "high")


def test_reading_a_row_leaves_no_cycle_for_a_command_that_seldom_collects(load):
    load("input\nHello.\n")
    gc.collect()
    gc.disable()
    try:
        load("input\n" + "".join(f"Question {number}\n" for number in range(500)))
        assert gc.collect() < 500
    finally:
        gc.enable()
