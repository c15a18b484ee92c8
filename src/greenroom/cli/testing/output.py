"""Ends a test command: prints its report, writes its files and sets the exit status."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
from rich.console import Console

from greenroom.cli.testing.table import rendered
from greenroom.errors import ConfigError, GreenroomError
from greenroom.evals.junit import junit_xml
from greenroom.evals.results import Report
from greenroom.text import printable

_LOG_WIDTH = 10_000  # a log's lines stay whole, for grep


@dataclass(frozen=True)
class Output:
    as_json: bool = False
    junit: Path | None = None
    verbose: bool = False
    allow_skipped: bool = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes around the run, whose refusal is JSON too when that was asked for."""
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
        click.echo(json.dumps(report.document(), indent=2))
    else:
        for warning in report.warnings:
            click.echo(printable(f"Warning: {warning}"), err=True)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        show(report, Console(highlight=False), verbose=output.verbose)
    if output.junit:
        with _writing(output.junit):
            output.junit.write_bytes(junit_xml(report))
    skipped = any(result.status == "skipped" for result in report.results)
    if refused := skipped and not output.allow_skipped:
        click.echo(
            "The mock only echoes, so cases were skipped. Give the agent a model "
            "(`llm.connection`, or -m), or pass --allow-skipped.",
            err=True,
        )
    worse = any(comparison.verdict == "worse" for comparison in report.comparisons)
    if report.status == "failed" or refused or worse:
        raise SystemExit(1)
