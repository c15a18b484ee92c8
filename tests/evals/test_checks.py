"""The checks of an answer and of calls, with no agent."""

import json
import re

import pytest

from greenroom.agents.spec.checks import Checks
from greenroom.evals.answers import without_reasoning
from greenroom.evals.calls import SeenCall
from greenroom.evals.checks import run_checks
from greenroom.models.messages import ToolCall
from tests.support.served import Site

TYPESET = "I can\u2019t help: 180\u202feuros, read\u2011only, a:\u200bb, \u201cno\u201d, 3\u20135"


async def status(checks, answer="", calls=()):
    found = await run_checks(Checks.model_validate(checks), answer, calls)
    return "+".join(check.status for check in found)


def refund(arguments, **fate):
    return SeenCall(ToolCall("1", "refund", json.dumps(arguments)), **fate)


@pytest.mark.parametrize("text", ["can't", "180 euros", "read-only", "a:b", '"no"', "3-5"])
async def test_typography_makes_no_difference(text):
    checks = {"expect_contains": text, "expect_not_contains": text, "expect_regex": text}
    assert await status(checks, TYPESET) == "passed+failed+passed"


async def test_typography_in_the_check_itself():
    typeset = dict.fromkeys(("expect_contains", "expect_regex"), "can\u2019t")
    assert await status(typeset, "I can't") == "passed+passed"
    assert await status({"expect_regex": "^(?!.*can't)"}, TYPESET) == "failed"
    assert await status({"expect_regex": r"180\u202f"}, TYPESET) == "passed"
    for unwanted in ("\u2014", "\u200b"):
        assert await status({"expect_not_contains": unwanted}, "read-only") == "passed"


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("<think>180?</think>200", "200"),
        ("180?</think> 200", "200"),
        ("200 <think>or 180", "200"),
        ("<think>a <think> 180</think>2<thinking>180</thinking>00", "200"),
        ("[THINK]180[/THINK]", ""),
        ("Write `<think>` first.", "Write `<think>` first."),
        ("```\n</think>\n```", "```\n</think>\n```"),
    ],
)
def test_reasoning_is_not_the_answer(said, answer):
    assert without_reasoning(said) == answer


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "pattern", ["x{e}", "x{d<=1}y", "[[:alpha:]]", r"[]{]", r"x{,2}y{1}", r"\N{DIGIT ONE}", "(?i)Y"]
)
async def test_a_regex_means_what_it_means_to_python(pattern):
    for answer in ("y", "x{e}", "a]", "1", "{"):
        wanted = "passed" if re.search(pattern, answer) else "failed"
        assert await status({"expect_regex": pattern}, answer) == wanted, answer


async def test_json():
    schema = {"expect_json": {"required": ["total"], "properties": {"total": {"minimum": 1}}}}
    answers = '{"total": 2}', '```json\n{"total": 2}\n```', '{"total": 0}', '{"total": NaN}', "Two"
    assert [await status(schema, each) for each in answers] == ["passed"] * 2 + ["failed"] * 3
    assert await status({"expect_json": {}}, "Two") == "failed"


async def test_a_schema_fetches_nothing_and_cannot_stall():
    async with Site() as site:
        assert await status({"expect_json": {"$ref": site.url}}, "1") == "error"
        assert site.requests == []
    assert await status({"expect_json": {"$ref": "#"}}, "1") == "error"
    assert await status({"expect_json": {"pattern": "(a|aa)+$"}}, f'"{"a" * 90}!"') == "error"


@pytest.mark.parametrize(
    ("given", "sent", "same"),
    [
        (17, "17", True),
        ("17", 17.0, True),
        (True, "true", True),
        ({"id": 1}, {"id": "1", "more": 2}, True),
        ([1, 2], ["1", "2"], True),
        ("017", 17, False),
        ("1.10", "1.1", False),
        (1, True, False),
        ([1], [1, 2], False),
    ],
)
async def test_arguments(given, sent, same):
    pattern = [{"tool": "refund", "arguments": {"order": given}}]
    checks = {"expect_calls": pattern, "expect_no_calls": pattern}
    found = await status(checks, calls=[refund({"order": sent, "amount": 5})])
    assert found == ("passed+failed" if same else "failed+passed")


@pytest.mark.parametrize(
    "fate", [{"asked": True, "denied": True}, {"unavailable": True}, {"bad_arguments": True}]
)
async def test_a_call_that_was_stopped_was_tried_and_not_made(fate):
    checks = {"expect_calls": ["refund"], "expect_no_calls": ["refund"]}
    assert await status(checks, calls=[refund({}, **fate)]) == "failed+failed"


async def test_only_an_expected_denial_is_no_call():
    asked = [{"tool": "refund", "arguments": {"amount": 5}}]
    checks = {"expect_no_calls": ["refund"], "expect_approvals": asked}
    small, large = (refund({"amount": n}, asked=True, denied=True) for n in (5, 999))
    assert await status(checks, calls=[small]) == "passed+passed"
    assert await status(checks, calls=[small, large]) == "failed+passed"
    assert await status(checks, calls=[refund({"amount": 5}, asked=True)]) == "failed+passed"
    assert await status(checks, calls=[refund({"amount": 5})]) == "failed+failed"
