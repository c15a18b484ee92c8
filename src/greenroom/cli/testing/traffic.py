"""`greenroom test SLUG --traffic N`: asks the server, and shows what it found."""

import asyncio
import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import click
from click.core import ParameterSource
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from greenroom.amounts import money
from greenroom.cli.client import connect
from greenroom.cli.testing import markdown, table
from greenroom.cli.testing.highlights import MOST_REASONS
from greenroom.cli.testing.output import ReportOptions
from greenroom.cli.testing.progress import Progress
from greenroom.errors import ConfigError
from greenroom.evals.results import CaseResult
from greenroom.evals.traffic_report import Answered, TrafficReport, TrafficResult
from greenroom.runtime.history import clip
from greenroom.text import counted, one_line, printable

_TAKES = {"targets", "traffic", "prod", "max_cost", "yes", "verbose", "as_json", "markdown"}
_CHARACTERS = 600  # of a message or an answer, without -v


def test_on_traffic(
    targets: Sequence[str], order: dict[str, Any], max_cost: float | None, output: ReportOptions
) -> None:
    with output.running():
        _check_usage(targets)
        report = asyncio.run(_ask(targets[0], order | {"max_cost_usd": max_cost}))
    if output.as_json:
        click.echo(json.dumps(report.document(), indent=2))
    else:
        output.warn(report.warnings)
        table.draw(_rendered(report, output.verbose), Console(highlight=False))
    output.write_markdown(lambda: markdown.of_traffic(report))
    if report.status == "failed":
        raise SystemExit(1)


def _check_usage(targets: Sequence[str]) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if given and option.name not in _TAKES:
            raise ConfigError(
                f"--traffic runs production's conversations on the server, where {option.opts[-1]} "
                "has no meaning. It takes --prod, --max-cost, -v, --json and --markdown."
            )
    if len(targets) != 1 or any(mark in targets[0] for mark in "./"):
        raise ConfigError(
            "--traffic takes the slug of one of the server's agents. For a file, run `greenroom "
            "apply FILE` first, which deploys nothing."
        )


async def _ask(slug: str, order: dict[str, Any]) -> TrafficReport:
    async with connect() as client:
        events = client.events("POST", "agents", slug, "test", "traffic", body=order, stream="true")
        async with contextlib.aclosing(events):
            run = await anext(events)
            conversations = counted(len(run["runs"]), "conversation")
            click.echo(
                f"Running {slug} v{run['version']} on {conversations} of production", err=True
            )
            with Progress() as progress:
                progress.expect(slug, run["runs"])
                while (event := await anext(events))["type"] != "done":
                    progress.finished(
                        CaseResult(agent=slug, name=event["run"], status=event["status"])
                    )
    return TrafficReport.model_validate(event)


def _rendered(report: TrafficReport, verbose: bool) -> Iterator[RenderableType]:
    """Draws a report. The answers come first, so the verdict stays on the screen."""
    notable = report.notable
    for result in notable if verbose else notable[:MOST_REASONS]:
        yield Text.assemble(table.status_label(result.status), " ", (result.run, "bold"))
        for text in _details(result, verbose):
            # Further lines stand deeper than any label, so that none can pose as one.
            for number, line in enumerate(text.split("\n")):
                yield Padding(line, (0, 0, 0, 9 if number else 5), expand=False)
        yield ""
    if notable[MOST_REASONS:] and not verbose:
        yield Text(f"And {len(notable) - MOST_REASONS:,} more. -v and --json show all.\n", "bold")
    for name, comparison in report.monitors.items():
        yield table.verdict_line(f"Monitor {name}", comparison)
    if overall := report.comparison:
        yield table.verdict_line("Against production", overall)
        yield from table.figures(overall, time="model time a run")
    yield ""
    summary = Text(report.summary, "bold red" if report.status == "failed" else "bold green")
    yield Text.assemble(summary, f" ({report.duration_s:.1f} s, {money(report.cost_usd)})")


def _details(result: TrafficResult, verbose: bool) -> Iterator[Text]:
    def field(label: str, text: str) -> Text:
        shown = text if verbose else clip(text, _CHARACTERS)
        return Text.assemble((f"{label}: ", "dim"), printable(shown.rstrip()))

    yield field("user", result.input)
    sides = {f"production (v{result.version})": result.production, "candidate": result.candidate}
    for label, side in sides.items():
        yield field(label, side.answer or "(no answer)")
        if result.production.calls != result.candidate.calls:
            yield field("  calls", _calls(side))
        for reason in _reasons(side):
            yield Text(f"  {printable(reason)}", "yellow" if side.status == "skipped" else "red")
    yield from (Text(printable(f"Warning: {text}"), "yellow") for text in result.warnings)


def _calls(side: Answered) -> str:
    return (
        ", ".join(f"{each.tool} {one_line(each.arguments, 200)}" for each in side.calls) or "none"
    )


def _reasons(side: Answered) -> list[str]:
    lost = [f"{name}: {c.detail}" for name, c in side.monitors.items() if c.status != "passed"]
    return lost or [side.detail] * (side.status != "passed")
