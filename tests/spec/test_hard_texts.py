"""The right results for shapes of text that once took too long. `tests/bounds` has their time."""

import json
import unicodedata

import pytest

from greenroom.agents.file_store import Member, read_manifest, reference_to, write_manifest
from greenroom.agents.spec.dataset import Dataset
from greenroom.agents.spec.rows import frozen
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.triggers import Trigger, UnfitBody
from greenroom.agents.variables import expand
from greenroom.agents.yaml_text import read_yaml
from greenroom.errors import GreenroomError
from greenroom.evals.answers import without_reasoning
from greenroom.masking import Scrubber, redact
from greenroom.runtime.dlp.detectors import national_phones
from greenroom.spelling import closest
from greenroom.text import LONG_TEXT, normalized
from greenroom.tools.knowledge.passages import passages_of
from greenroom.tools.schema_check import schema_faults


def test_of_several_merge_keys_the_first_wins():
    [document] = read_yaml("<<: {a: x, b: x}\n<<: {a: y, c: y}\nb: z")
    assert document.value == {"a": "x", "b": "z", "c": "y"}


def test_an_open_variable_stays_text():
    assert expand("${A} ${B:-", {"A": "a"}) == "a ${B:-"


@pytest.mark.parametrize("form", ["NFC", "NFKC", "NFKD"])
def test_a_long_text_is_normalized_as_python_does_it(form):
    text = "e\u0301\u0323 \u1112\u1161\u11ab \uff76\uff9e " * 50 + "\u2500" * 250
    assert normalized(form, text) == unicodedata.normalize(form, text)


def test_a_slip_is_found_among_many_names():
    assert closest("suport-desk", (*(f"agent-{n}" for n in range(500)), "support-desk")) == (
        "support-desk"
    )


def test_a_manifest_cannot_take_a_file_for_a_folder():
    member = Member(reference_to(b""), executable=False)
    assert len(read_manifest(write_manifest(dict.fromkeys(["a", "a-b/c", "ab"], member)))) == 3
    with pytest.raises(GreenroomError, match="cannot list 'a/b/c'"):
        read_manifest(write_manifest(dict.fromkeys(["a", "a-b", "a/b/c"], member)))


@pytest.mark.parametrize(
    "fields", [{"task": "{a}" * 5000}, {"reply": {"url": "http://a", "body": {"b": "{a}" * 5000}}}]
)
def test_a_trigger_cannot_multiply_a_value(fields):
    webhook = {"signature": "github", "secret": "secret://a"}
    trigger = Trigger(**{"name": "t", "task": "Go", "webhook": webhook} | fields)
    with pytest.raises(UnfitBody, match="4,000,000 characters"):
        trigger.order({"a": "x" * 1000}, "prod", [])


def test_a_fence_within_reasoning_quotes_nothing_after_it():
    assert without_reasoning("<think>``` </think>``` <think>```B<think>C") == "``` <think>```B"


@pytest.mark.parametrize("secret", ["a-" * 40 + "x", "\\" * 40 + "x", "it's" * 40 + "x"])
def test_a_near_miss_of_a_secret_stays_and_the_secret_goes(secret):
    scrubber, near = Scrubber([secret]), secret[:-1] + "y"
    assert scrubber.scrub(f"{near} {secret} {json.dumps(secret)}") == f'{near} [secret] "[secret]"'


@pytest.mark.parametrize("before", ["", "." * LONG_TEXT], ids=["short", "long"])
def test_a_text_of_any_length_is_redacted_alike(before):
    text = f' token=get_token() password="hunter22" Bearer abc123abc123abc ghp_{"a" * 30}'
    masked = ' token=get_token() password="[REDACTED]" Bearer [REDACTED] [REDACTED]'
    assert redact(before + text) == before + masked


@pytest.mark.parametrize("start", [9985, 9995, 10_000])
def test_a_phone_number_is_found_once_wherever_a_text_is_cut(start):
    found = national_phones("US")("x" * (start - 1) + " (202) 456-1111 " + "x" * 1000)
    assert list(found) == [(start, start + 14, "+12024561111")]


def test_a_tag_that_never_ends_hides_the_rest_of_a_page():
    assert [each.text for each in passages_of("Seen <a <a <a ", "html")] == ["Seen"]


@pytest.mark.parametrize(
    ("items", "unique"),
    [
        ([1, True, "1", [1], {"a": 1}, {"a": True}, None, "None", [], {}], True),
        ([1, 1.0], False),
        ([{"a": [1], "b": 2}, {"b": 2, "a": [1]}], False),
    ],
)
def test_unique_items_are_compared_as_json(items, unique):
    assert (schema_faults({"uniqueItems": True}, items) == []) == unique


def test_a_dataset_cannot_multiply_its_defaults(monkeypatch):
    monkeypatch.setattr(frozen, "_MOST_DEFAULTS", 1500)
    checker = frozen.RowChecker(Spec(), Dataset(file="rows.csv", system="x" * 1000))
    assert checker.case_of({"input": "One"}).system == "x" * 1000
    with pytest.raises(GreenroomError, match="every row is given"):
        checker.case_of({"input": "Two"})
