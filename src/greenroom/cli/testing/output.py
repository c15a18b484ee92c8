"""Ends a test command: prints its report, writes its files and sets the exit status."""

import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from greenroom.cli.warnings import warn
from greenroom.errors import ConfigError, GreenroomError
from greenroom.evals.junit import write_junit
from greenroom.evals.results import CaseResult, Change, Comparison, Status, Trial
from greenroom.evals.spool import SpooledReport as Report
from greenroom.runtime.history import clip
from greenroom.runtime.labels import call_label, cost_label, dollars
from greenroom.runtime.transcript import decode_event
from greenroom.text import counted, one_line, printable

_LOG_WIDTH = 10_000  # a log's lines stay whole, for grep

_LABELS: dict[Status, tuple[str, str]] = {
    "passed": ("PASS", "green"),
    "failed": ("FAIL", "bold red"),
    "error": ("ERR ", "bold magenta"),
    "skipped": ("SKIP", "yellow"),
}
_VERDICTS = {"better": "bold green", "worse": "bold red", "inconclusive": "bold yellow"}
_TAIL_LINES = 15
_ANSWER_CHARACTERS = 600


@dataclass(frozen=True)
class Output:
    as_json: bool = False
    junit: Path | None = None
    verbose: bool = False
    allow_skipped: bool = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes around a run, and prints its refusal as JSON when that was asked for."""
        try:
            self._make_room()
            yield
        except GreenroomError as error:
            if self.as_json:
                click.echo(json.dumps({"detail": str(error)}, indent=2))
            error.args = (printable(str(error)),)
            raise

    def _make_room(self) -> None:
        """First, so that a path that cannot be written costs no run."""
        if self.junit:
            if self.junit.suffix.lower() in (".yaml", ".yml", ".json", ".md"):
                raise ConfigError(f"--junit would overwrite {self.junit}. Name an XML file.")
            with _writing(self.junit):
                self.junit.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def show(report: Report, console: Console, *, verbose: bool) -> None:
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    for part in rendered(report, verbose=verbose):
        console.print(part)


def finish(report: Report, output: Output) -> None:
    if output.as_json:
        report.write_json(sys.stdout)
    else:
        for warning in report.warnings:
            warn(warning)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        show(report, Console(highlight=False), verbose=output.verbose)
    if output.junit:
        with _writing(output.junit), output.junit.open("wb") as file:
            write_junit(report, file)
    if refused := report.counts["skipped"] and not output.allow_skipped:
        click.echo(
            "The mock only echoes, so cases were skipped. Give the agent a model "
            "(`llm.connection`, or -m), or pass --allow-skipped.",
            err=True,
        )
    worse = any(comparison.verdict == "worse" for comparison in report.comparisons)
    if report.status == "failed" or refused or worse:
        raise SystemExit(1)


def status_label(status: Status) -> Text:
    return Text.assemble(_LABELS[status])


def case_title(agent: str, name: str) -> str:
    return one_line(f"{agent}: {name}" if agent else name, 300)


def rendered(report: Report, *, verbose: bool) -> Iterator[RenderableType]:
    """Draws a report. The reasons come first, so the table and verdict stay on the screen."""
    several = len({result.agent for result in report.results}) > 1
    titles = [case_title(each.agent if several else "", each.name) for each in report.results]
    for title, result in zip(titles, report.results, strict=True):
        if verbose or result.warnings or result.status in ("failed", "error"):
            yield Text.assemble(status_label(result.status), " ", (title, "bold"))
            for text in _explained(result, verbose):
                yield from (Padding.indent(line, 5) for line in text.split("\n"))
            yield ""
    yield _table(report, titles)
    for comparison in report.comparisons:
        yield ""
        yield from _compared(comparison, several)
    models = ", ".join(dict.fromkeys(filter(None, (result.model for result in report.results))))
    facts = (f"{report.duration_s:.1f} s", cost_label(report.usage), one_line(models))
    whole = all(result.passed for result in report.results)
    style = "bold red" if report.status == "failed" else "bold green" if whole else "bold yellow"
    yield ""
    yield Text.assemble((report.summary, style), f" ({', '.join(filter(None, facts))})")


def _table(report: Report, titles: list[str]) -> Table:
    repeats = any(result.repeat > 1 for result in report.results)
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(no_wrap=True, min_width=4)
    table.add_column("case", overflow="fold")
    for heading in (*(("passes", "95% interval") if repeats else ()), "time", "tokens", "cost"):
        table.add_column(heading, justify="right", no_wrap=True)
    for title, result in zip(titles, report.results, strict=True):
        rate = [f"{result.passes}/{result.repeat}", "-"]
        if result.interval and result.repeat > 1:
            rate[1] = "{:.0%} to {:.0%}".format(*result.interval)
        cost = "?" if result.cost_usd is None else cost_label(result.usage)
        spent = [f"{result.duration_s:.1f} s", f"{result.usage.total_tokens:,}", cost]
        cells = [*(rate if repeats else ()), *spent] if result.trials else []
        table.add_row(status_label(result.status), Text(title), *cells)
    return table


def _explained(result: CaseResult, verbose: bool) -> Iterator[Text]:
    yield Text(printable(result.detail))
    for warning in result.warnings:
        yield Text(printable(f"Warning: {warning}"), "yellow")
    if (trial := result.telling_trial()) and (verbose or not result.passed):
        yield from _evidence(trial, verbose)


def _evidence(trial: Trial, verbose: bool) -> Iterator[Text]:
    def field(label: str, text: str) -> Text:
        return Text.assemble((f"{label}: ", "dim"), printable(text.rstrip()))

    if verbose:
        for event in map(decode_event, trial.transcript):
            if event.type == "tool_started":
                yield field("call", call_label(event.call))
    elif trial.tools:
        calls = (f"{name} x{trial.tools.count(name)}" for name in dict.fromkeys(trial.tools))
        yield field("tools", ", ".join(calls))
    if trial.answer:
        yield field("answer", trial.answer if verbose else clip(trial.answer, _ANSWER_CHARACTERS))
    if workspace := trial.workspace:
        files = ", ".join(f"{file.path} ({file.change})" for file in workspace.files_changed)
        yield field(f"changed in {counted(workspace.rounds, 'turn')}", clip(files, 1000) or "none")
        for file in workspace.files_changed if verbose else ():
            for line in printable(file.diff).splitlines():
                yield Text(line, {"+": "green", "-": "red"}.get(line[:1], ""))
        if workspace.check and (lines := workspace.check.tail.strip().splitlines()):
            yield field("check", "\n" + "\n".join(lines if verbose else lines[-_TAIL_LINES:]))


def _compared(comparison: Comparison, several: bool) -> Iterator[RenderableType]:
    subject = f"{comparison.agent} against" if several else "Against"
    yield Text.assemble(
        printable(f"{subject} {comparison.against}: "),
        (comparison.verdict, _VERDICTS[comparison.verdict]),
        printable(f". {comparison.summary}"),
    )
    table = Table.grid(padding=(0, 1))
    for case in comparison.cases:
        if case.before != case.after:
            sides = (f"{passes}/{case.pairs}" for passes in (case.before, case.after))
            table.add_row(Text(one_line(case.name, 60)), " → ".join(sides))
    rate = comparison.pass_rate
    if rate.before is not None and rate.after is not None:
        table.add_row("pass rate", f"{rate.before:.0%} → {rate.after:.0%}")
        table.add_row("cost a run", _change(comparison.cost_usd, _fine_dollars))
        table.add_row("time a run", _change(comparison.duration_s, "{:.2f} s".format))
        yield Padding.indent(table, 2)


def _fine_dollars(amount: float) -> str:
    return f"${amount:.6f}" if 0 < amount < 0.001 else dollars(amount)


def _change(change: Change, label: Callable[[float], str]) -> str:
    if change.before is None or change.after is None:
        return "unknown"
    share = f" ({change.after / change.before - 1:+.0%})" if change.before else ""
    return f"{label(change.before)} → {label(change.after)}{share}"
