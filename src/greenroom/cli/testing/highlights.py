"""Picks from a report of any size what a reader needs first, for the terminal and for markdown."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from greenroom.amounts import money
from greenroom.evals.results import (
    CHANGES,
    LOST,
    CaseResult,
    Change,
    Comparison,
    DatasetRate,
    PairedCase,
    Trial,
)
from greenroom.evals.spool import SpooledReport
from greenroom.runtime.history import clip
from greenroom.runtime.labels import cost_label
from greenroom.text import counted, one_line

MOST_REASONS = 20
MOST_ROWS = 50
NO_EVIDENCE = "This was a replay. No model was called, so it does not show how one answers today."
_TAIL_LINES = 15
_ANSWER_CHARACTERS = 600
_SAME_SHOWN = 3  # cases that are explained before others with their reason are only counted


@dataclass
class Failure:
    result: CaseResult
    alike: int = 0  # further cases with the same reason


def lost_cases(report: SpooledReport) -> Iterator[CaseResult]:
    """Yields the failures and errors, beginning with those that pass in production."""
    others = (each for each in report.results.having(*LOST) if each.change != "newly_failing")
    return chain(report.results.having("newly_failing"), others)


def changed_cases(report: SpooledReport) -> Iterator[CaseResult]:
    """Yields the cases that differ from production's, and did not fail."""
    return (each for each in report.results.having(*CHANGES) if each.status not in LOST)


def failures(report: SpooledReport) -> tuple[list[Failure], int]:
    """Returns the failures to explain, and how many others there are."""
    shown: list[Failure] = []
    latest: dict[str, Failure] = {}
    times, left = Counter[str](), 0
    for result in lost_cases(report):
        if times[result.detail] < _SAME_SHOWN and len(shown) < MOST_REASONS:
            shown.append(Failure(result))
            latest[result.detail] = shown[-1]
            times[result.detail] += 1
        elif result.detail in latest:
            latest[result.detail].alike += 1
        else:
            left += 1
    return shown, left


def case_warnings(report: SpooledReport) -> Iterator[tuple[CaseResult, str, int]]:
    """Yields the warnings of cases that did not fail: the first such case, and how many more."""
    first: dict[str, CaseResult] = {}
    times = Counter[str]()
    for result in report.results.having("passed", "skipped"):
        for text in result.warnings:
            if text in first or len(first) < MOST_REASONS:
                first.setdefault(text, result)
                times[text] += 1
    return ((result, text, times[text] - 1) for text, result in first.items())


def moved_cases(comparison: Comparison) -> list[PairedCase]:
    """Lists the cases that the two sides passed unequally often, the worst loss first."""
    moved = (case for case in comparison.cases if case.before != case.after)
    return sorted(moved, key=lambda case: case.after - case.before)


def figures(comparison: Comparison, time: str) -> list[tuple[str, str]]:
    """Gives both sides' pass rate, cost and time. `time` is what to call the last."""
    rate, cost = comparison.pass_rate, comparison.cost_usd
    if rate.before is None or rate.after is None:
        return []
    return [
        ("pass rate", f"{rate.before:.0%} → {rate.after:.0%}"),
        ("cost a run", _change(cost, money)),
        (time, _change(comparison.duration_s, "{:.2f} s".format)),
    ]


def _change(change: Change, label: Callable[[float], str]) -> str:
    if change.before is None or change.after is None:
        return "unknown"
    share = f" ({change.after / change.before - 1:+.0%})" if change.before else ""
    return f"{label(change.before)} → {label(change.after)}{share}"


def case_title(agent: str, name: str) -> str:
    return one_line(f"{agent}: {name}" if agent else name, 300)


def title_in(report: SpooledReport, result: CaseResult | DatasetRate) -> str:
    return case_title(result.agent if len(report.agents) > 1 else "", result.name)


def remarks(result: CaseResult) -> str:
    """Says in which turn a case failed, and how it has changed since production."""
    trial = result.telling_trial() if result.status in LOST else None
    turns = (check.turn for check in trial.checks if check.status in LOST) if trial else ()
    said = [f"turn {turn}" for turn in islice(filter(None, turns), 1)]
    return ", ".join(said + ([result.change.replace("_", " ")] if result.change else []))


def evidence(trial: Trial, *, whole: bool = False) -> Iterator[tuple[str, str]]:
    """Yields what a trial did, each part with its label."""
    if trial.tools and not whole:
        yield "tools", ", ".join(f"{name} x{n}" for name, n in Counter(trial.tools).items())
    if trial.answer:
        yield "answer", trial.answer if whole else clip(trial.answer, _ANSWER_CHARACTERS)
    if trial.reply:
        yield "reply, not sent", trial.reply if whole else clip(trial.reply, _ANSWER_CHARACTERS)
    if workspace := trial.workspace:
        files = ", ".join(f"{file.path} ({file.change})" for file in workspace.files_changed)
        yield f"changed in {counted(workspace.rounds, 'turn')}", clip(files, 1000) or "none"
        if workspace.check and (lines := workspace.check.tail.strip().splitlines()):
            yield "check", "\n" + "\n".join(lines if whole else lines[-_TAIL_LINES:])


def run_facts(report: SpooledReport) -> str:
    """Gives a run's time, cost and models."""
    models = "replayed" if report.replayed else one_line(", ".join(report.model_names))
    return ", ".join(filter(None, (f"{report.duration_s:.1f} s", cost_label(report.usage), models)))
