import gc
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from greenroom.cli.credentials import find_login
from greenroom.cli.flags.cost import max_cost_option
from greenroom.cli.flags.project import workspace_option

if TYPE_CHECKING:
    from greenroom.evals.spool import SpooledReport

_SLUG = re.compile(r"[a-z0-9][a-z0-9-]*")
_YOUNG_OBJECTS = 10_000  # A command seldom collects garbage, and each trial leaves some.


@click.command()
@click.argument("targets", nargs=-1, metavar="[FILE|NAME]...")
@click.option(
    "-k", "keywords", multiple=True, metavar="TEXT", help="Only cases with this in their name."
)
@click.option("--failed", is_flag=True, help="Only the cases that failed when they last ran.")
@click.option("--repeat", type=click.IntRange(1, 100), metavar="N", help="Run each case N times.")
@click.option(
    "--against",
    metavar="FILE|REF|prod",
    help="Also run another version of the agent on the same cases, and compare the two. Give "
    "a file, a git ref or prod.",
)
@click.option(
    "--traffic",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Run production's N latest conversations in place of the cases, and compare.",
)
@click.option(
    "--record",
    is_flag=False,
    flag_value="changed",
    metavar="[all]",
    help="Save what the model and the tools said, for --replay. Only cases that changed are "
    "recorded, unless you pass `--record all`.",
)
@click.option("--replay", is_flag=True, help="Run from the recordings, with no key and no network.")
@click.option(
    "-m", "--model", metavar="ID", help="Use this CONNECTION[/MODEL] in place of the agent's model."
)
@click.option("--judge", metavar="ID", help="Use this CONNECTION[/MODEL] as the judge.")
@click.option(
    "--prod", is_flag=True, help="Use production's model. Tools still use their stage addresses."
)
@click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="HOST",
    help="A private host that the agent's tools may reach. May be repeated.",
)
@max_cost_option
@click.option(
    "--allow-skipped", is_flag=True, help="Exit with status 0 even if cases were skipped."
)
@click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Do not ask before running tests whose tools could write to production.",
)
@click.option(
    "-j",
    "--concurrency",
    type=click.IntRange(1, 256),
    default=8,
    show_default=True,
    metavar="N",
    help="How many trials to run at once.",
)
@click.option("-v", "--verbose", is_flag=True, help="Show each case's calls, answer and diff.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option(
    "--junit",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write JUnit XML to this file.",
)
@click.option(
    "--markdown",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write a summary for a pull request to this file.",
)
@click.option(
    "--local",
    is_flag=True,
    help="Test the local file, even if the server has an agent of that name.",
)
@click.option("--trust", is_flag=True, help="Trust the workspace's files for this run.")
@workspace_option
def command(
    as_json: bool,
    junit: Path | None,
    markdown: Path | None,
    verbose: bool,
    allow_skipped: bool,
    prod: bool,
    traffic: int | None,
    **given: Any,
) -> None:
    """Run an agent's tests.

    Give it the name of an agent, or agents' files, or folders of them. With no argument, it tests
    every agent in this project that has tests.

    If you are logged in and the server has an agent of that name, the server tests its own latest
    version, so apply your edits first. Only such a run counts towards shipping. The tests run on
    this machine if you pass --local, -m, --judge, --allow-host, --record, --replay, or --against
    with a file or a git ref.
    """
    from greenroom.cli import stopping
    from greenroom.cli.testing.output import ReportOptions, finish

    if given["record"] not in (None, "changed", "all"):  # `--record FILE` has taken a target.
        given |= {"record": "changed", "targets": (given["record"], *given["targets"])}
    output = ReportOptions(as_json, junit, markdown, verbose, allow_skipped)
    if traffic:
        from greenroom.cli.testing.traffic import test_on_traffic

        order = {"conversations": traffic, "models": "prod" if prod else "stage"}
        test_on_traffic(given["targets"], order, given["max_cost"], output)
        return
    with output.running():
        report = stopping.run(_run(env="prod" if prod else "stage", **given))
    finish(report, output)


async def _run(local: bool, yes: bool, **given: Any) -> "SpooledReport":
    targets, against = given["targets"], given["against"]
    own_settings = any(given[key] for key in ("model", "judge", "allow_hosts", "record", "replay"))
    slugs = targets and all(_SLUG.fullmatch(name) and not Path(name).exists() for name in targets)
    if (
        slugs
        and not (local or own_settings)
        and against in (None, "prod")
        and (login := find_login())
    ):
        from greenroom.cli.client import connect
        from greenroom.cli.testing.on_server import announce_live_writes, has_agents, run_tests

        order = {name: given[name] for name in ("keywords", "repeat", "against")}
        order |= {"failed": True} if given["failed"] else {}  # which a 0.1.0 server would refuse
        async with connect(login) as client:
            if against or await has_agents(client, targets):
                await announce_live_writes(client, targets, ask=not yes, against_prod=bool(against))
                return await run_tests(
                    client, targets, order | {"models": given["env"]}, given["max_cost"]
                )
        click.echo(f"{login.url} does not have {' and '.join(targets)}. Looking here.", err=True)
    return await _run_here(yes, **given)


async def _run_here(yes: bool, **given: Any) -> "SpooledReport":
    from greenroom.cli.testing.live_writes import announce
    from greenroom.cli.testing.progress import Progress
    from greenroom.local.testing.run import Choices, prepare

    local = await prepare(Choices(**given))
    live = [] if given["replay"] else local.suites
    warnings = (text for suite in live for text in suite.live_warnings)
    announce(warnings, (name for suite in live for name in suite.live_tools), ask=not yes)
    gc.set_threshold(_YOUNG_OBJECTS)
    with Progress() as progress:
        for suite in local.suites:
            progress.expect(suite.bundle.slug, suite.cases.names)
        report = await local.run(progress.finished, progress.tried)
    for each in local.recorded if given["record"] else ():
        click.echo(local.project.shorten(each.outcome), err=True)
    return report
