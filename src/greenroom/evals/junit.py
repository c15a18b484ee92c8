"""A report as JUnit XML, which CI systems show."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from typing import IO
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.sax.saxutils import quoteattr

from greenroom.evals.results import CaseResult, Comparison, Report
from greenroom.evals.spool import SpooledReport
from greenroom.text import printable

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(report: Report | SpooledReport, file: IO[bytes]) -> None:
    """Writes one case at a time."""
    file.write(b"<?xml version='1.0' encoding='utf-8'?>\n")
    totals = Counter[str]()
    with _holder(file, "testsuites", "greenroom", totals, report.duration_s) as suites:
        for agent, results in groupby(report.results, key=lambda result: result.agent):
            compared = (_comparison(each) for each in report.comparisons if each.agent == agent)
            totals += _write_suite(suites, agent, chain(map(_case, results), compared))
        if report.stopped:
            case = Element("testcase", classname="greenroom", name="every case ran")
            SubElement(case, "error", message=_text(report.stopped))
            totals += _write_suite(suites, "greenroom", [case])


def _write_suite(file: IO[bytes], name: str, cases: Iterable[Element]) -> Counter[str]:
    totals = Counter[str]()
    with _holder(file, "testsuite", name, totals) as body:
        for case in cases:
            totals.update(element.tag for element in case.iter())
            totals["ms"] += round(float(case.get("time", 0)) * 1000)
            indent(case, level=1)
            body.write(f"  {tostring(case, encoding='unicode')}\n".encode())
    return totals


@contextmanager
def _holder(
    file: IO[bytes], tag: str, name: str, totals: Counter[str], seconds: float | None = None
) -> Iterator[IO[bytes]]:
    """Gives a file for an element's children, as its totals are written before them."""
    with tempfile.TemporaryFile(prefix="greenroom-") as body:
        yield body
        counts = " ".join(f'{total}="{totals[counted]}"' for total, counted in _TOTALS.items())
        time = totals["ms"] / 1000 if seconds is None else seconds
        file.write(f'<{tag} name={quoteattr(_text(name))} time="{time:.3f}" {counts}>\n'.encode())
        body.seek(0)
        shutil.copyfileobj(body, file)
        file.write(f"</{tag}>\n".encode())


def _case(result: CaseResult) -> Element:
    case = Element("testcase", classname=_text(result.agent), name=_text(result.name))
    case.set("time", str(result.duration_s))
    trial = result.telling_trial()
    if tag := _TAGS.get(result.status):
        check = trial.workspace.check if trial and trial.workspace else None
        tail = f"\n\n{check.tail}" if check else ""
        SubElement(case, tag, message=_text(result.detail)).text = _text(result.detail + tail)
    if trial and trial.answer:
        SubElement(case, "system-out").text = _text(trial.answer)
    if result.warnings:
        SubElement(case, "system-err").text = _text("\n".join(result.warnings))
    return case


def _comparison(comparison: Comparison) -> Element:
    name = _text(f"no worse than {comparison.against}")
    case = Element("testcase", classname=_text(comparison.agent), name=name)
    if comparison.verdict == "worse":
        SubElement(case, "failure", message=_text(comparison.summary))
    SubElement(case, "system-out").text = _text(f"{comparison.verdict}: {comparison.summary}")
    return case


def _text(text: str) -> str:
    """Replaces the characters that XML cannot hold."""
    return printable(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
