import secrets
import sys
from pathlib import Path
from typing import Any

import click

from greenroom.cli.answers import Answer, table, when, with_environment, with_server, with_user
from greenroom.cli.client import Client, NoAnswer
from greenroom.cli.flags.project import workspace_option
from greenroom.cli.following import UNENDED, Follower, read_job
from greenroom.cli.job_answers import described_job, job_outcome
from greenroom.cli.stdin import words_or_piped
from greenroom.durations import parse_duration
from greenroom.errors import ConfigError, GreenroomError
from greenroom.text import one_line

_STATUSES = (*UNENDED, "passed", "failed", "timeout", "cancelled")

_wait_option = click.option(
    "--wait",
    is_flag=True,
    help="Keep waiting when the job needs an approval. Outside a terminal, the command "
    "otherwise exits with status 3.",
)
_detach_option = click.option(
    "--detach", is_flag=True, help="Print the job's id, and do not wait for it."
)


@click.group()
def command() -> None:
    """Give a deployed agent work to do in the background, and follow it."""


@command.command()
@click.argument("slug")
@click.argument("task", nargs=-1)
@click.option(
    "-f",
    "--file",
    "paths",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A text file, or a folder of them, for the job's workspace. May be repeated.",
)
@click.option(
    "--repo",
    metavar="URL",
    help="The repository to work on, from the agent's sandbox.repos. [default: the first]",
)
@click.option("--ref", metavar="REF", help="The branch, tag or commit to start from.")
@click.option("--base", metavar="REF", help="The branch or commit that --ref would be merged into.")
@click.option(
    "--timeout",
    metavar="DURATION",
    help="The job's time limit, as in 900 (seconds) or 2h, up to 24h. [default: 10m]",
)
@click.option(
    "--idempotency-key",
    metavar="KEY",
    help="If a job was already started with this key, use it and start no other.",
)
@_wait_option
@_detach_option
@with_user("The end user whom the job is for.")
@with_environment
@with_server
async def run(
    client: Client,
    slug: str,
    task: tuple[str, ...],
    paths: tuple[Path, ...],
    timeout: str | None,
    idempotency_key: str | None,
    wait: bool,
    detach: bool,
    user: str | None,
    env: str,
    **repo: str | None,
) -> Answer:
    """Start a job for a deployed agent, and follow it.

    If you give no task, it reads one from standard input.
    """
    from greenroom.cli.job_files import read_job_files

    if empty := [name for name, value in repo.items() if value == ""]:  # as an unset variable is
        raise ConfigError(f"--{empty[0]} is empty. Give it a value, or leave it out.")
    key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
    if not (key.strip() and key.isascii() and key.isprintable()):
        raise ConfigError("--idempotency-key must be one line of ASCII text.")
    order = {"timeout_s": _seconds(timeout), "task": words_or_piped(task), "env": env, **repo}
    order["user"] = user
    body: dict[str, object] = {name: value for name, value in order.items() if value is not None}
    body |= {"files": await read_job_files(paths), "wait": False}
    try:
        job = await client.post_once("agents", slug, "job", body=body, key=key)
    except NoAnswer as error:
        again = f"The job may have started. To get no second one, add --idempotency-key {key}"
        raise GreenroomError(f"{error}\n{again}") from None
    if detach:
        return Answer(job, job["id"])
    click.echo(f"Queued {job['id']}.", err=True)
    return job_outcome(await Follower(client, job["id"], wait=wait).follow(owns_job=True))


@command.command()
@click.argument("id")
@click.argument("text", nargs=-1)
@_wait_option
@_detach_option
@with_server
async def send(client: Client, id: str, text: tuple[str, ...], wait: bool, detach: bool) -> Answer:
    """Send a job a further message, and follow it.

    If you give no text, it reads the message from standard input.
    """
    body = {"message": words_or_piped(text), "wait": False}
    shown = 0 if detach else len((await client.get("jobs", id)).get("logs", ""))
    job = await client.request("POST", "jobs", id, "messages", body=body)
    if detach:
        return Answer(job, job["id"])
    return job_outcome(await Follower(client, id, wait=wait, shown=shown).follow())


@command.command()
@click.argument("slug", required=False)
@click.option("--status", type=click.Choice(_STATUSES), help="Only jobs with this status.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=20,
    show_default=True,
    help="The most entries to list.",
)
@with_user("Only this end user's.")
@with_server
async def ls(
    client: Client, slug: str | None, status: str | None, user: str | None, limit: int
) -> Answer:
    """List jobs, newest first."""
    jobs = await client.get("jobs", agent=slug, status=status, user=user, limit=limit)

    def task(job: dict[str, Any]) -> str:
        # Where production keeps no text, a webhook's task is not listed.
        return one_line(job["task"], 40) or (f"({job['created_by']})" if job.get("trigger") else "")

    rows = (
        (j["id"], j["agent"], j["env"], j["status"], when(j["created_at"]), task(j)) for j in jobs
    )
    headings = ("ID", "AGENT", "ENV", "STATUS", "CREATED", "TASK")
    return Answer(jobs, table(headings, rows, "There are no jobs."))


@command.command()
@click.argument("id")
@_wait_option
@with_server
async def follow(client: Client, id: str, wait: bool) -> Answer:
    """Print a job's log as it runs, and then its result.

    The log starts from the beginning. In a terminal, you are asked about each call that needs
    approval.
    """
    return job_outcome(await Follower(client, id, wait=wait).follow())


@command.command()
@click.argument("id")
@with_server
async def show(client: Client, id: str) -> Answer:
    """Show a job's status and result."""
    job = await read_job(client, id)
    return Answer(job, described_job(job))


@command.command()
@click.argument("id")
@with_server
async def diff(client: Client, id: str) -> Answer:
    """Print what a job changed, for `git apply`."""
    job = await client.get("jobs", id)
    if "diff" not in job:
        raise GreenroomError("A key needs the user scope to read a job's diff.")
    if job["status"] in ("queued", "running") or (job["status"], job["diff"]) == ("cancelled", ""):
        raise ConfigError(f"{id} has no diff: it is {job['status']}.")
    if job["files_changed"] and not job["diff"]:
        where = f" Its changes are on the branch {job['branch']}." if job.get("branch") else ""
        raise GreenroomError(f"The diff of {id} is too large to send.{where}")
    return Answer(job, job["diff"].removesuffix("\n"), verbatim=not sys.stdout.isatty())


@command.command()
@click.argument("id")
@workspace_option
@with_server
async def pull(client: Client, id: str, workspace: Path) -> Answer:
    """Continue a job's work on your own machine.

    Its changes go into a git worktree, and its conversation into a session that you can resume.
    """
    from greenroom.cli import pulling

    return await pulling.pull(client, id, workspace)


@command.command()
@click.argument("id")
@with_server
async def cancel(client: Client, id: str) -> Answer:
    """Cancel a job."""
    job = await client.request("POST", "jobs", id, "cancel")
    return Answer(job, described_job(job))


def _seconds(timeout: str | None) -> float | None:
    from greenroom.runtime.served.jobs import TIMEOUTS_S

    seconds = None if timeout is None else parse_duration(timeout)
    if seconds and not TIMEOUTS_S[0] <= seconds <= TIMEOUTS_S[1]:
        raise ConfigError(f"--timeout must be from {TIMEOUTS_S[0]}s to {TIMEOUTS_S[1] // 3600}h.")
    return seconds
