"""The readers and scanners of text, each on its worst shapes, in a process under the caps.

Each is called in a thread, while the main thread measures for how long it cannot run.
"""

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from greenroom.agents.frontmatter import split_document
from greenroom.agents.instructions import _mentions
from greenroom.agents.placeholders import Placeholders
from greenroom.agents.spec.checks import Checks
from greenroom.agents.spec.rows.columns import Columns
from greenroom.agents.spec.rows.formats import read_rows
from greenroom.agents.variables import expand
from greenroom.agents.yaml_edit import appended
from greenroom.agents.yaml_text import read_yaml
from greenroom.diffs import write_diff
from greenroom.errors import GreenroomError
from greenroom.evals.answers import without_reasoning
from greenroom.evals.checks import run_checks
from greenroom.evals.code.patch import read_patch
from greenroom.evals.judge import read_verdict
from greenroom.evals.replay.matching import Masks, word_diff
from greenroom.masking import Scrubber, redact
from greenroom.runtime.dlp.masks import Masks as DlpMasks
from greenroom.runtime.dlp.rules import Dlp, DlpRules
from greenroom.sandbox.sandbox import File
from greenroom.spelling import closest
from greenroom.terms import terms
from greenroom.tools.knowledge.passages import passages_of
from greenroom.tools.own.calculator import calculate
from greenroom.tools.schema_check import schema_faults
from greenroom.tools.tool import ToolError
from tests.bounds.caps import HANG_S, capped

pytestmark = pytest.mark.bounds

MARKS = "a" + "\u0301" * 100_000 + "\u0316" * 100_000
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
DASHES = "a-" * 100


def each(template, count, glue=""):
    return glue.join(template.format(n) for n in range(count))


def rows(suffix, text):
    return sum(1 for _ in read_rows(suffix, text.encode(), Columns({})))


def fields(count):
    return len(split_document(f"---\n{each('k{}: v' + chr(10), count)}---\n", bool).fields)


def checked(answer, **checks):
    [check] = asyncio.run(run_checks(Checks(**checks), answer, []))
    return f"{check.status}: {check.detail}"


def hidden(text, **rules):
    return len(DlpMasks(Dlp(DlpRules(**rules), b"key")).hide(text))


def patched(sections, size):
    diff = b"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n" * sections
    return read_patch(diff, {"f": File(b"a\n" * size)}).strip


# What is done, and words of its result or of its refusal.
SHAPES = {
    "merge keys": (lambda: len(read_yaml(each("<<: {{k{}: 1}}\n", 45_000))[0].value), "45000"),
    "too many values": (lambda: read_yaml("- a\n" * 100_001), "100,000 values"),
    "brackets": (lambda: read_yaml("[" * 1_000_000), "nest"),
    "too deep": (lambda: read_yaml("- " * 42 + "a"), "40 levels"),
    "aliases of aliases": (lambda: read_yaml(LAUGHS), "100,000 values"),
    "too many aliases": (lambda: read_yaml("- &a x\n" + "- *a\n" * 1001), "1,000 aliases"),
    "aliases in rows": (
        lambda: rows(".yaml", f"- &a {{input: {'x' * 1_000_000}}}\n" + "- *a\n" * 9000),
        "32 MB",
    ),
    "an edit": (lambda: appended("- a  # b\n" * 30_000, (0,), "new")[-6:], "- new"),
    "fields": (lambda: fields(1000), "1000"),
    "too many fields": (lambda: fields(1001), "1,000 fields"),
    "columns": (lambda: rows(".csv", f"input,{each('c{}', 999, ',')}\n" + "a\n" * 1000), "1000"),
    "too many columns": (
        lambda: rows(".csv", f"input,{each('stubs.c{}', 100_000, ',')}\n" + "a\n" * 1000),
        "1,000 columns",
    ),
    "a deep row": (lambda: rows(".jsonl", '{"a":' * 1_000_000), "40 levels"),
    "open variables": (lambda: len(expand("${A:-" * 200_000, {})), "1000000"),
    "one long argument": (lambda: len(Placeholders("x" * 2**21, (), {}).text("$0")), "2097152"),
    "placeholders": (
        lambda: Placeholders("x" * 50_000, (), {}).text("$ARGUMENTS " * 50_000),
        "4,000,000 characters",
    ),
    "imports": (lambda: list(_mentions("@a.md\n\n" + "[" * 50_000)), "a.md"),
    "a patch": (lambda: patched(10_000, 5_000_000), "1"),
    "a diff": (
        lambda: len(list(write_diff(["a", "b"] * 50_000, ["b", "b", "a"] * 50_000, ("", "")))) > 0,
        "True",
    ),
    "a diff of words": (lambda: word_diff("a b " * 20_000, "a c " * 20_000), "[-b-]{+c+}"),
    "a slip": (
        lambda: closest("ab" * 28 + "x4999", tuple(f"{'ab' * 28}{n}" for n in range(5000))),
        "b4999",
    ),
    "think tags": (lambda: len(without_reasoning("```" + "<think>" * 200_000)), "1400003"),
    "marks in an answer": (lambda: checked(MARKS, expect_contains="b"), "does not contain"),
    "marks in a note": (lambda: len(terms(MARKS)), "1"),
    "a slow regex": (lambda: checked("a" * 60 + "!", expect_regex="(a|aa)+$"), "within 2 s"),
    "a long list": (
        lambda: checked(str(list(range(10_000))), expect_json={"items": {"type": "integer"}}),
        "passed",
    ),
    "too long a list": (lambda: checked(str([1] * 250_001), expect_json={}), "250,000 values"),
    "unique items": (
        lambda: schema_faults({"uniqueItems": True}, [{"a": n} for n in range(50_000)]),
        "[]",
    ),
    "many choices": (
        lambda: schema_faults({"items": {"anyOf": [False] * 500 + [True]}}, ["x" * 10**6] * 100),
        "takes too long",
    ),
    "unevaluated items": (
        lambda: schema_faults({"unevaluatedItems": False, "items": True}, [1] * 200_000),
        "takes too long",
    ),
    "a verdict": (lambda: read_verdict("[" * 4_000_000, "").detail, "no verdict"),
    "labels": (lambda: len(redact("token=" * 500_000 + "(")) < 100, "True"),
    "a long message": (lambda: redact("Hi there " * 500_000 + "token: abcdef")[-10:], "REDACTED"),
    "nearly a secret": (lambda: Scrubber([DASHES + "x"]).scrub(DASHES + "y")[-3:], "a-y"),
    "backslashes": (lambda: Scrubber(["\\" * 100 + "x"]).scrub("\\" * 5000 + "y")[-1], "y"),
    "too many tokens": (
        lambda: Masks(Scrubber()).learn(each("token=value{} ", 1001), 10**6),
        "1,000 passwords",
    ),
    "phones": (lambda: hidden("12 " * 30_000, mask=["phone"], phone_regions=["US"]), "90000"),
    "too much for DLP": (lambda: hidden("x" * 4_000_001), "4,000,000 characters"),
    "a slow DLP rule": (
        lambda: hidden("a" * 60 + "!", patterns={"own": "(a|aa)+$"}),
        "did not finish",
    ),
    "open tags": (lambda: list(passages_of("Hello" + "<a " * 100_000, "html")), "Hello"),
    "a tower of powers": (lambda: calculate("9**9**9**9"), "1000 digits"),
}


def _try(name, pipe):
    pipe.recv()
    held_up_s = 0
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(SHAPES[name][0])
        before = time.process_time()
        while True:
            time.sleep(0.01)
            held_up_s, before = max(held_up_s, time.process_time() - before), time.process_time()
            if work.done():
                break
    error = work.exception()
    pipe.send(
        (str(error if isinstance(error, GreenroomError | ToolError) else work.result()), held_up_s)
    )


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape(name):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_try, args=(name, theirs))
    process.start()
    theirs.close()
    try:
        with capped(process.pid, max_cpu_s=6, max_memory_mb=300):
            ours.send("go")
            assert ours.poll(HANG_S)
            result, held_up_s = ours.recv()
    finally:
        process.kill()
        process.join()
    assert SHAPES[name][1] in result
    assert held_up_s < 1
