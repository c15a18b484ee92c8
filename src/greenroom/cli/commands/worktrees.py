"""`greenroom worktrees`: review and land what isolated subagents did."""

import asyncio
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from greenroom.cli.flags.project import output_option, workspace_option
from greenroom.text import counted, printable

if TYPE_CHECKING:
    from greenroom.local.worktrees.review import Review


@click.group("worktrees")
def command() -> None:
    """Review and apply the changes that subagents made in their own git worktrees.

    NAME is a worktree's name, the start of its name, its branch or its path.
    """


@command.command("list")
@output_option
@workspace_option
def list_worktrees(workspace: Path, output: str) -> None:
    """Show this repository's worktrees and what they hold."""
    from greenroom.local.worktrees.review import summaries

    found, problems = asyncio.run(summaries(workspace))
    for problem in problems:
        click.echo(f"Warning: {problem}", err=True)
    if output == "json":
        click.echo(json.dumps({"worktrees": found}, indent=2))
    elif found:
        click.echo(printable("\n\n".join(map(_entry, found))))
    else:
        click.echo("No worktrees. An agent with `isolation: worktree` leaves its work in one.")


@command.command()
@click.argument("name")
@click.option("--stat", is_flag=True, help="Show only the files and the size of their changes.")
@workspace_option
def diff(workspace: Path, name: str, stat: bool) -> None:
    """Print all of a worktree's changes as one patch."""
    review = _review(workspace, name)
    patch = asyncio.run(review.diff(stat=stat))
    if sys.stdout.isatty():  # an escape in a file must not hide lines from the reviewer
        patch = patch.replace(b"\x1b", b"^[").replace(b"\r", b"^M")
    click.echo(patch, nl=False)
    _warn_of_the_rest(review)


@command.command()
@click.argument("name")
@workspace_option
def apply(workspace: Path, name: str) -> None:
    """Apply a worktree's changes to your files.

    If one change does not apply, none is applied.
    """
    review = _review(workspace, name)
    name = review.record.name
    if asyncio.run(review.apply()):
        click.echo(f"Applied {counted(len(review.changes.files), 'file')} from {name}, unstaged.")
        click.echo(f"To delete the worktree: greenroom worktrees remove {name}")
    else:
        click.echo(f"Nothing to apply: {name} has no changes that your checkout lacks.")
    _warn_of_the_rest(review)


@command.command()
@click.argument("name")
@click.option(
    "-f", "--force", is_flag=True, help="Delete it even if its changes have not been applied."
)
@workspace_option
def remove(workspace: Path, name: str, force: bool) -> None:
    """Delete a worktree and its branch.

    It refuses while the worktree has changes that you have not applied.
    """
    from greenroom.local.worktrees.review import remove_worktree

    click.echo(f"Removed {asyncio.run(remove_worktree(workspace, name, force=force))}.")


def _review(workspace: Path, name: str) -> "Review":
    from greenroom.local.worktrees.review import Review

    return asyncio.run(Review.named(workspace, name))


def _entry(summary: dict[str, Any]) -> str:
    counts = {"changed file": len(summary["files"]), "commit": summary["commits"]}
    facts = [summary["state"], *(counted(n, noun) for noun, n in counts.items() if n)]
    lines = [
        f"{summary['name']}: {', '.join(facts)}",
        f"  branch  {summary['branch']}, from {summary['base'][:8]}",
        f"  path    {summary['path']}{' (deleted)' if summary['missing'] else ''}",
        *(f"  also    {item}" for item in summary["outside_diff"]),
    ]
    return "\n".join(lines)


def _warn_of_the_rest(review: "Review") -> None:
    for item in review.changes.outside_diff:
        click.echo(printable(f"Warning: not included: {item}"), err=True)
