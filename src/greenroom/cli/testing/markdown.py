"""Writes a test run's report as a summary for a pull request.

All that a user or a model wrote stands in code spans and blocks, where it can be no link, image,
mention or HTML.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice

from greenroom.amounts import money
from greenroom.cli.testing import highlights
from greenroom.cli.testing.highlights import MOST_ROWS, title_in
from greenroom.evals.results import STATUSES, CaseResult, Comparison
from greenroom.evals.spool import SpooledReport
from greenroom.evals.traffic_report import TrafficReport
from greenroom.runtime.history import clip
from greenroom.text import counted, one_line, printable

MOST_BYTES = 60_000  # GitHub takes 65,536 characters in a comment
HEADINGS = _TESTED, _REFUSED = "## Tests of", "## No test was run"
_BLOCK_CHARACTERS = 2000
_SHARE_OF_FAILURES = 40_000  # bytes, so that they leave room for what follows
_CUT = "The rest is left out. `--json` has the whole report."
_WORDS = {"passed": "Passed", "failed": "Failed", "error": "Error", "skipped": "Skipped"}
_RATES = {"passed": "Met", "failed": "Missed", None: "Undecided"}


def summary_of(report: SpooledReport) -> str:
    failures = _within(_SHARE_OF_FAILURES, _failures(report))
    return "\n\n".join(_within(MOST_BYTES, chain(_heading(report), failures, _rest(report)))) + "\n"


def of_traffic(report: TrafficReport) -> str:
    """Names each run by its id alone, since a pull request is no place for users' text."""
    return "\n\n".join(_within(MOST_BYTES, _on_traffic(report))) + "\n"


def _on_traffic(report: TrafficReport) -> Iterator[str]:
    verdict = "got worse" if report.worse else report.status
    yield f"{_TESTED} {_span(report.agent)} on production's traffic {verdict}"
    yield f"**{report.summary}.** {report.duration_s:.1f} s, {money(report.cost_usd)}"
    if comparison := report.comparison:
        yield f"### Against production: {comparison.verdict}"
        yield _span(comparison.summary)
        figures = highlights.figures(comparison, "model time a run")
        yield from _list(f"{label}: {text}" for label, text in figures)
    monitors = report.monitors.items()
    verdicts = (f"{_span(name)}: **{c.verdict}**. {_span(c.summary)}" for name, c in monitors)
    yield from _list(verdicts, "### Monitors")
    yield from _list(
        (
            f"{_span(r.run)}: {r.production.status} → {r.candidate.status}"
            for r in report.notable
            if r.changed and not r.unrecorded
        ),
        "### Answers that changed",
    )
    left_out = (r for r in report.results if r.unrecorded)
    yield from _list(
        (f"{_span(r.run)}: {_span(', '.join(r.unrecorded))}" for r in left_out),
        "### Calls with no recorded result",
    )
    errors = (_span(each.run) for each in report.results if each.status == "error")
    yield from _list(errors, "### Errors")
    yield from _list(map(_span, report.warnings), "### Warnings")


def refusal(reason: str) -> str:
    return f"{_REFUSED}\n\n{_block(reason)}\n"


def _within(most_bytes: int, parts: Iterator[str]) -> Iterator[str]:
    room = most_bytes - len(_CUT) - 2
    for part in parts:
        if (room := room - len(part.encode()) - 2) < 0:
            yield _CUT
            return
        yield part


def _heading(report: SpooledReport) -> Iterator[str]:
    worse = any(comparison.verdict == "worse" for comparison in report.comparisons)
    verdict = "failed" if report.status == "failed" else "got worse" if worse else "passed"
    if verdict == "passed" and report.counts["skipped"]:
        verdict = "were skipped in part"
    yield f"{_TESTED} {_span(', '.join(report.agents))} {verdict}"
    counts = (f"{_WORDS[s]}: {report.counts[s]:,}" for s in STATUSES if report.counts[s])
    yield f"**{'. '.join(counts) or 'No case ended'}.** {_span(highlights.run_facts(report))}"
    if report.replayed:
        yield highlights.NO_EVIDENCE + " A replay allows no error." * bool(report.counts["error"])
    if report.stopped:
        yield f"It stopped early: {_span(report.stopped)}"


def _failures(report: SpooledReport) -> Iterator[str]:
    failures, left = highlights.failures(report)
    if failures:
        yield "### What failed"
    for failure in failures:
        result, trial = failure.result, failure.result.telling_trial()
        evidence = (
            (f"{label}: {text}" for label, text in highlights.evidence(trial)) if trial else ()
        )
        alike = f"\n\n{counted(failure.alike, 'more case')} had the same reason." * bool(
            failure.alike
        )
        text = "\n".join([result.detail, *evidence])
        yield f"{_case(report, result)}\n\n{_block(text)}{alike}"
    if left:
        yield f"{counted(left, 'more case')} did not pass."


def _rest(report: SpooledReport) -> Iterator[str]:
    for since in report.since_production:
        yield f"### {_span(since.agent)} since production (v{since.version}): {since.label}"
        if since.removed:
            yield f"Removed: {_span(', '.join(since.removed))}"
    yield from _list(_case(report, each) for each in highlights.changed_cases(report))
    yield from _list(
        (
            f"**{_RATES[each.status]}** {_span(title_in(report, each))}: {each.standing}"
            for each in report.datasets
        ),
        "### Datasets",
    )
    for comparison in report.comparisons:
        yield from _compared(comparison)
    of_cases = (f"{title_in(report, r)}: {text}" for r, text, _ in highlights.case_warnings(report))
    yield from _list(map(_span, chain(report.warnings, of_cases)), "### Warnings")


def _compared(comparison: Comparison) -> Iterator[str]:
    yield f"### {_span(comparison.agent)} against {_span(comparison.against)}: {comparison.verdict}"
    yield _span(comparison.summary)
    yield from _list(
        f"{_span(case.name)}: {case.before}/{case.pairs} → {case.after}/{case.pairs}"
        for case in highlights.moved_cases(comparison)
    )


def _case(report: SpooledReport, result: CaseResult) -> str:
    remarks = highlights.remarks(result)
    title = f"**{_WORDS[result.status]}** {_span(title_in(report, result))}"
    return f"{title} ({remarks})" if remarks else title


def _list(items: Iterator[str], heading: str = "") -> Iterator[str]:
    lines = [f"- {item}" for item in islice(items, MOST_ROWS)]
    if more := sum(1 for _ in items):
        lines.append(f"- and {more:,} more")
    if lines:
        yield from filter(None, (heading, "\n".join(lines)))


def _span(text: str) -> str:
    line = one_line(text, 300)
    ticks = _more_ticks_than(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line or not line else f"`{line}`"


def _block(text: str) -> str:
    shown = printable(clip(text, _BLOCK_CHARACTERS)).rstrip()
    fence = _more_ticks_than(shown, 3)
    return f"{fence}text\n{shown}\n{fence}"


def _more_ticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
