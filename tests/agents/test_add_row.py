"""A case is added to any dataset, and nothing else in it changes."""

import csv
import io
from pathlib import Path

import pytest

from greenroom.agents.add_row import add_row, rows_in
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import Dataset
from greenroom.errors import ConfigError

CASE = {
    "name": "new",
    "history": [{"role": "user", "content": "Olá; a\tb"}, {"role": "assistant", "content": "17"}],
    "input": '=1+1, "she" said\n\n  - no: #1 😀',
    "stubs": {"lookup": '{"order": 17}'},
    "expect_contains": "007",
}
HEADER = ["Question", "name", "History", "stubs", "expect contains", "_note"]
FILES = [
    ("a.csv", ",".join(HEADER) + "\nOld?,,,,yes,\n"),
    ("a.csv", "Our cases\n\n" + ";".join(HEADER) + '\n"Old;\nolder?";;;;yes\n\n'),
    ("a.csv", "Question,History,stubs.lookup,expect_contains\n"),
    ("a.tsv", "\t".join(HEADER) + "\nOld?\t\t\t\tyes\t\n"),
    ("a.jsonl", '{"Question":"Old?",  "expect_contains": 1.50}\n'),
    ("a.jsonl", ""),
    ("a.yaml", "# ours\n- Question: 'Old?'  # why\n  judge: |\n    Kind.\n"),
    ("a.yaml", "  - {Question: Old}\n"),
    ("a.yml", "# none yet\n"),
    ("a.yaml", "Question: Old\n---\nQuestion: Older\n"),
]
SAVED = {
    "as it is": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with no last line break": lambda text: text.rstrip("\n"),
}


def dataset(name, **fields):
    return Dataset.model_validate({"file": name, "columns": {"input": "Question"}} | fields)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("name", "text"), FILES)
def test_the_row_comes_after_all_that_was_there(name, text, saved):
    text = SAVED[saved](text)
    changed = add_row(text, Path(name), dataset(name), CASE)
    assert changed.startswith(text)
    *old, new = rows_in(changed, Path(name), dataset(name))
    assert len(old) == len(rows_in(text, Path(name), dataset(name)))
    assert Case.model_validate(new).content == Case.model_validate(CASE).content
    if "\r" in text:
        assert changed.endswith("\r\n")


def test_a_list_on_one_line_stays_one():
    changed = add_row(
        "[{Question: Old}]  # all\n", Path("a.yaml"), dataset("a.yaml"), {"input": "N"}
    )
    assert changed == '[{Question: Old}, {"Question": "N"}]  # all\n'


def test_a_formula_stays_text_in_a_spreadsheet():
    changed = add_row(
        "Question\n", Path("a.csv"), dataset("a.csv"), {"input": "=cmd|' /C calc'!A0"}
    )
    assert list(csv.reader(io.StringIO(changed)))[1] == [" =cmd|' /C calc'!A0"]


@pytest.mark.parametrize(
    ("name", "text", "fields", "cause"),
    [
        ("a.csv", "Question,expect_contains\n", {}, "no column for `history`, `stubs`"),
        ("a.csv", 'Question\n"never closed\n', {}, "a.csv cannot be read"),
        ("a.xlsx", "", {}, "must end in one of"),
        ("a.jsonl", "", {"columns": {"input": "Q", "judge": "Q"}}, "would not be read as this"),
        ("a.jsonl", "", {"turns": [{"input": "Hi"}]}, "cannot stand beside `input`"),
    ],
)
def test_what_would_change_the_case_is_refused(name, text, fields, cause):
    with pytest.raises(ConfigError, match=cause):
        add_row(text, Path(name), dataset(name, **fields), CASE)
