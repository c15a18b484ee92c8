"""Ends a test command: prints its report, writes its files and sets the exit status."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
from rich.console import Console

from greenroom.cli.testing import markdown
from greenroom.cli.testing.table import show
from greenroom.cli.warnings import warn
from greenroom.errors import ConfigError, GreenroomError
from greenroom.evals.junit import write_junit
from greenroom.evals.spool import SpooledReport
from greenroom.text import printable

_INPUTS = (".yaml", ".yml", ".json", ".csv", ".tsv", ".jsonl", ".ndjson")  # specs and datasets


@dataclass(frozen=True)
class ReportOptions:
    as_json: bool = False
    junit: Path | None = None
    markdown: Path | None = None
    verbose: bool = False
    allow_skipped: bool = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes around a run, and gives its refusal too in the forms that were asked for."""
        summary = None
        try:
            self._make_room()
            summary = self.markdown
            yield
        except GreenroomError as error:
            if self.as_json:
                click.echo(json.dumps({"detail": str(error)}, indent=2))
            if summary:
                with suppress(OSError):
                    summary.write_text(markdown.refusal(str(error)), "utf-8")
            error.args = (printable(str(error)),)
            raise

    def warn(self, warnings: Iterable[str]) -> None:
        """Prints what comes before a report that a person reads."""
        for warning in warnings:
            warn(warning)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def write_markdown(self, summary: Callable[[], str]) -> None:
        if self.markdown:
            with _writing(self.markdown):
                self.markdown.write_text(summary(), "utf-8")

    def _make_room(self) -> None:
        """Checks the reports' paths first, so that one that cannot be written costs no run."""
        if self.junit and self.junit.suffix.lower() in (*_INPUTS, ".md"):
            raise ConfigError(f"--junit would overwrite {self.junit}. Name an XML file.")
        if self.markdown and _is_the_users(self.markdown):
            raise ConfigError(
                f"--markdown would overwrite {self.markdown}. Name a new file, such as summary.md."
            )
        for path in filter(None, (self.junit, self.markdown)):
            with _writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)


def _is_the_users(path: Path) -> bool:
    """Says whether a file could be a spec, a dataset, or markdown that is no earlier summary."""
    with _writing(path):
        text = path.read_text("utf-8-sig", "replace").lstrip() if path.is_file() else ""
    if (suffix := path.suffix.lower()) == ".md":
        return bool(text) and not text.startswith(markdown.HEADINGS)
    return suffix in _INPUTS


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def finish(report: SpooledReport, output: ReportOptions) -> None:
    if output.as_json:
        report.write_json(sys.stdout)
    else:
        output.warn(report.warnings)
        show(report, Console(highlight=False), verbose=output.verbose)
    if output.junit:
        with _writing(output.junit), output.junit.open("wb") as file:
            write_junit(report, file)
    output.write_markdown(lambda: markdown.summary_of(report))
    if refused := report.counts["skipped"] and not output.allow_skipped:
        click.echo(
            "The mock only echoes, so cases were skipped. Give the agent a model "
            "(`llm.connection`, or -m), or pass --allow-skipped.",
            err=True,
        )
    worse = any(comparison.verdict == "worse" for comparison in report.comparisons)
    if report.status == "failed" or refused or worse:
        raise SystemExit(1)
