"""Draws a test run's report in the terminal."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from greenroom.cli.testing import highlights
from greenroom.cli.testing.highlights import MOST_ROWS, title_in
from greenroom.evals.results import LOST, CaseResult, Comparison, SinceProduction, Status
from greenroom.evals.spool import SpooledReport
from greenroom.runtime.labels import call_label, cost_label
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


def show(report: SpooledReport, console: Console, *, verbose: bool) -> None:
    draw(rendered(report, verbose=verbose), console)


def draw(parts: Iterable[RenderableType], console: Console) -> None:
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    for part in parts:
        console.print(part)


def status_label(status: Status) -> Text:
    return Text.assemble(_LABELS[status])


def rendered(report: SpooledReport, *, verbose: bool) -> Iterator[RenderableType]:
    """Draws a report. The reasons come first, so the table and verdict stay on the screen."""
    yield from _every_case(report) if verbose else _reasons(report)
    for since in report.since_production:
        yield from _since_production(since, several=len(report.agents) > 1)
    yield from _table(report, verbose)
    for comparison in report.comparisons:
        yield ""
        yield from _compared(comparison, several=len(report.agents) > 1)
    whole = report.counts["passed"] == report.total
    style = "bold red" if report.status == "failed" else "bold green" if whole else "bold yellow"
    yield ""
    if report.replayed:
        yield Text(highlights.NO_EVIDENCE, "dim")
    yield Text.assemble((printable(report.summary), style), f" ({highlights.run_facts(report)})")


def _every_case(report: SpooledReport) -> Iterator[RenderableType]:
    for result in chain(highlights.lost_cases(report), report.results.having("passed", "skipped")):
        yield from _explained(report, result, _details(result, verbose=True))


def _reasons(report: SpooledReport) -> Iterator[RenderableType]:
    failures, left = highlights.failures(report)
    for failure in failures:
        lines = list(_details(failure.result, verbose=False))
        if failure.alike:
            lines.append(
                Text(f"{counted(failure.alike, 'more case')} had the same reason.", "bold")
            )
        yield from _explained(report, failure.result, lines)
    if left:
        yield Text(f"{counted(left, 'more case')} did not pass. -v and --json show all.\n", "bold")
    for result, warning, more in highlights.case_warnings(report):
        also = f" (and in {counted(more, 'more case')})" if more else ""
        yield from _explained(report, result, [_warning(warning + also)])


def _explained(
    report: SpooledReport, result: CaseResult, texts: Iterable[Text]
) -> Iterator[RenderableType]:
    yield Text.assemble(status_label(result.status), " ", (title_in(report, result), "bold"))
    for text in texts:
        yield from (Padding(line, (0, 0, 0, 5), expand=False) for line in text.split("\n"))
    yield ""


def _details(result: CaseResult, *, verbose: bool) -> Iterator[Text]:
    def field(label: str, text: str) -> Text:
        return Text.assemble((f"{label}: ", "dim"), printable(text.rstrip()))

    reason = Text(printable(result.detail))
    reason.highlight_regex(r"\[-.*?-\]", "red")  # the words that differ from a recording
    reason.highlight_regex(r"\{\+.*?\+\}", "green")
    yield reason
    yield from map(_warning, result.warnings)
    if (trial := result.telling_trial()) is None:
        return
    for event in map(decode_event, trial.transcript if verbose else ()):
        if event.type == "tool_started":
            yield field("call", call_label(event.call))
    yield from (field(*part) for part in highlights.evidence(trial, whole=verbose))
    for file in trial.workspace.files_changed if verbose and trial.workspace else ():
        for line in printable(file.diff).splitlines():
            yield Text(line, {"+": "green", "-": "red"}.get(line[:1], ""))


def _warning(text: str) -> Text:
    return Text(printable(f"Warning: {text}"), "yellow")


def _since_production(since: SinceProduction, *, several: bool) -> Iterator[RenderableType]:
    subject = f"{since.agent} since" if several else "Since"
    yield Text.assemble((f"{subject} production (v{since.version}): ", "bold"), since.label)
    if since.removed:
        yield Text(f"     removed: {one_line(', '.join(since.removed), 500)}")
    yield ""


def _table(report: SpooledReport, verbose: bool) -> Iterator[RenderableType]:
    """Lists failures, then changes, then the rest. A dataset's other rows are only counted."""
    rest = (
        each
        for each in report.results.having("skipped", "passed")
        if not each.change and (verbose or not each.dataset)
    )
    listed = chain(highlights.lost_cases(report), highlights.changed_cases(report), rest)
    rows = islice(listed, None if verbose else MOST_ROWS)
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(no_wrap=True, min_width=4)
    table.add_column("case", overflow="fold")
    repeats = ("passes", "95% interval") if report.repeated else ()
    for heading in (*repeats, "time", "tokens", "cost"):
        table.add_column(heading, justify="right", no_wrap=True)
    for result in rows:
        title = Text(title_in(report, result))
        if remarks := highlights.remarks(result):
            title.append(f" ({remarks})", "red" if result.status in LOST else "cyan")
        table.add_row(status_label(result.status), title, *_figures(result, report.repeated))
    if table.row_count:
        yield table
    if next(listed, None):
        yield Text(f"     and {len(report.results) - table.row_count:,} more. -v lists all.", "dim")
    for dataset in report.datasets:
        label, name = status_label(dataset.status or "skipped"), title_in(report, dataset)
        yield Text.assemble(label, "  ", (name, "bold"), f": {dataset.standing}")


def _figures(result: CaseResult, repeats: bool) -> list[str]:
    rate = [f"{result.passes}/{result.repeat}", "-"]
    if result.interval and result.repeat > 1:
        rate[1] = "{:.0%} to {:.0%}".format(*result.interval)
    cost = "?" if result.cost_usd is None else cost_label(result.usage)
    spent = [f"{result.duration_s:.1f} s", f"{result.usage.total_tokens:,}", cost]
    return [*(rate if repeats else ()), *spent] if result.trials else []


def _compared(comparison: Comparison, *, several: bool) -> Iterator[RenderableType]:
    subject = f"{comparison.agent} against" if several else "Against"
    yield verdict_line(f"{subject} {comparison.against}", comparison)
    moved = highlights.moved_cases(comparison)
    rows = [
        (one_line(case.name, 60), f"{case.before}/{case.pairs} → {case.after}/{case.pairs}")
        for case in moved[:MOST_ROWS]
    ]
    rows += [(f"and {len(moved) - MOST_ROWS:,} more", "")] * (len(moved) > MOST_ROWS)
    yield from figures(comparison, rows)


def verdict_line(title: str, comparison: Comparison) -> Text:
    verdict = comparison.verdict, _VERDICTS[comparison.verdict]
    return Text.assemble(printable(f"{title}: "), verdict, printable(f". {comparison.summary}"))


def figures(
    comparison: Comparison, above: Iterable[tuple[str, str]] = (), time: str = "time a run"
) -> Iterator[RenderableType]:
    """Draws both sides' pass rate, cost and time, if any pair has them."""
    if rows := highlights.figures(comparison, time):
        table = Table.grid(padding=(0, 1))
        for label, text in (*above, *rows):
            table.add_row(Text(label), text)
        yield Padding.indent(table, 2)
