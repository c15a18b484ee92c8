"""How a command that talks to the server runs, and prints its answer as text or as JSON."""

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from greenroom.agents.problems import SpecError
from greenroom.cli.client import PromotionWaiting, connect
from greenroom.cli.warnings import warn
from greenroom.errors import GreenroomError
from greenroom.text import printable


@dataclass(frozen=True)
class Answer:
    data: Any  # printed by --json; its `warnings` go to stderr otherwise
    text: str
    verbatim: bool = False  # a file's content, which has its own escapes
    failed: bool = False  # it is printed all the same, and the exit status is 1
    waiting: bool = False  # its work waits for a person, and the exit status is 3


Body = Callable[..., Awaitable[Answer]]


def answering(body: Body) -> Callable[..., None]:
    """Runs an async command, and gives it `--json`."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(body)
    def command(as_json: bool, **options: Any) -> None:
        async def run() -> Answer:
            return await body(**options)

        try:
            answer = asyncio.run(run())
        except GreenroomError as error:
            if as_json:
                click.echo(json.dumps(_error_body(error), indent=2))
            error.args = (printable(str(error)),)
            raise
        if as_json:
            click.echo(json.dumps(answer.data, indent=2))
        else:
            for warning in answer.data.get("warnings", ()) if isinstance(answer.data, dict) else ():
                warn(warning)
            click.echo(answer.text if answer.verbatim else printable(answer.text))
        if answer.waiting or answer.failed:
            raise SystemExit(3 if answer.waiting else 1)

    return command


def with_server(body: Body) -> Callable[..., None]:
    """Runs an async command as `answering` does, with a connected client as first argument."""

    @functools.wraps(body)
    async def connected(**options: Any) -> Answer:
        async with connect() as client:
            try:
                return await body(client, **options)
            except PromotionWaiting as waiting:
                return Answer(waiting.body, str(waiting), waiting=True)

    return answering(connected)


def with_environment(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `env`, from `--env` or `--prod`."""

    @click.option(
        "--env", type=click.Choice(["stage", "prod"]), help="The environment.  [default: stage]"
    )
    @click.option("--prod", is_flag=True, help="Short for --env prod.")
    @functools.wraps(command)
    def chosen(env: str | None, prod: bool, **options: Any) -> None:
        if prod and env == "stage":
            raise click.UsageError("--prod and --env stage contradict each other.")
        command(env="prod" if prod else env or "stage", **options)

    return chosen


with_note = click.option(
    "--note",
    default="",
    help="The reason for this release. It goes to the audit log, and to anyone who must approve.",
)


def _user(name: str) -> str:
    if not name:  # as an unset variable is
        raise ValueError("it is empty. Give an end user's name, or leave it out.")
    return name


def with_user(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command `user`, an end user's name, from `--user`."""
    return click.option("--user", metavar="NAME", type=_user, help=help)


def _version(text: str) -> int:
    """Reads a version such as `v3`, as `greenroom ls` shows it, or `3`."""
    digits = text.removeprefix("v")
    if not digits.isdecimal() or not int(digits):
        raise ValueError("a version is a number from 1, such as 3 or v3.")
    return int(digits)


VERSION = click.types.convert_type(_version)


def _error_body(error: GreenroomError) -> Any:
    """Returns an error in the API's form, also when it was found here."""
    errors = {"errors": error.as_json()} if isinstance(error, SpecError) else {}
    return getattr(error, "body", {"detail": str(error), **errors})


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> str:
    cells = [[" ".join(str(cell or "-").split()) for cell in row] for row in rows]
    if not cells:
        return empty
    lines = [list(headings), *cells] if headings else cells
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def when(time: str | None) -> str:
    return f"{time[:10]} {time[11:16]} UTC" if time else ""


def how_it_starts(trigger: dict[str, Any]) -> str:
    """Gives a deployed trigger's address, or its next time."""
    if not trigger["cron"]:
        address = trigger["url"] or "no address until it has webhook.stage.secret"
        return f"{trigger['signature']} webhook, {address}"
    next_at = f"next at {when(trigger['next_at'])}" if trigger["next_at"] else "only when fired"
    return f"cron {trigger['cron']} in {trigger['timezone']}, {next_at}"


def canary_standing(canary: dict[str, Any]) -> str:
    which = f"The canary of {canary['agent']} v{canary['version']} (bundle {canary['bundle'][:12]})"
    if canary["status"] == "running":
        return f"{which} has {canary['percent']}% of production."
    return f"{which} was {canary['status'].replace('_', ' ')}. {canary['reason']}"


def after_its_canary(changed: dict[str, Any], text: str) -> str:
    """Puts the end of a canary before what else a change of production did."""
    ended = changed.get("ended_canary")
    return f"{canary_standing(ended)}\n{text}" if ended else text


def deployed(deployment: dict[str, Any]) -> str:
    place = "in production" if deployment["env"] == "prod" else "on stage"
    if canary := deployment.get("canary"):
        place = (
            f"a canary for {canary['percent']}% of production, beside v{canary['against_version']}"
        )
    place += ", as the mock" if deployment["mock"] else ""
    triggers = deployment.get("triggers", ())
    text = (
        f"{deployment['agent']} v{deployment['version']} is {place} "
        f"(bundle {deployment['bundle'][:12]}): {deployment['url']}/v1"
    ) + "".join(f"\nTrigger {each['name']}: {how_it_starts(each)}" for each in triggers)
    return after_its_canary(deployment, text)


def promoted(deployment: dict[str, Any]) -> str:
    """Describes a deployment and, if the gate was asked, what it saw."""
    lines = [deployed(deployment)]
    if gate := deployment["gate"]:
        runs = [_run_label(run, gate["bundle"]) for run in gate["runs"]]
        facts = {
            "Test runs of this bundle" + ", oldest first" * (len(runs) > 1): runs,
            "Failed runs of its subagents": [
                f"{run['agent']} v{run['version']}" for run in gate.get("subagent_failures", ())
            ],
            "Cases removed since production's bundle": _some(gate["cases_removed"]),
            "Cases changed since production's bundle": _some(gate["cases_changed"]),
        }
        lines += [f"{label}: {', '.join(items)}" for label, items in facts.items() if items]
    return "\n".join(lines)


def _some(names: list[str], most: int = 50) -> list[str]:
    return [*names[:most], f"and {len(names) - most} more"] if names[most:] else names


def outcome_of(run: dict[str, Any]) -> str:
    """Returns the word for how a test run ended. A 0.1.0 server sends only its status."""
    return str(run.get("outcome", run["status"]))


def _run_label(run: dict[str, Any], bundle: str) -> str:
    notes = {" on production's model": run["models"] == "prod", " (partial)": not run["full"]}
    notes[f" (as v{run['version']}, which behaves alike)"] = run["bundle"] != bundle
    return outcome_of(run) + "".join(note for note, holds in notes.items() if holds)
