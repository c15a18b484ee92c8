"""The `greenroom` command. A subcommand's module is imported only when it is asked for."""

import atexit
import gc
import importlib
import pkgutil
from typing import Any

import click

from greenroom.cli import commands
from greenroom.errors import GreenroomError, no_access

# What `--help` lists, in the order in which a new user needs it. It is here so that the list
# imports no command.
_TASKS = {
    "Get started": {
        "demo": "Watch an agent go from a file to production, with no key",
        "init": "Set up this project, and choose a model",
        "doctor": "Check that this machine has what Greenroom needs",
    },
    "Work with agents in the terminal": {
        "code": "Work with an agent in this folder",
        "agents": "List, check and create this project's agents",
        "trust": "Turn on this project's hooks, MCP servers and allow rules",
        "mcp": "Add MCP servers, which give agents more tools",
        "worktrees": "Review and apply the changes that subagents made",
        "acp": "Run the coding agent for an editor",
    },
    "Test an agent": {
        "validate": "Check agents' files for mistakes",
        "test": "Run an agent's tests",
        "sandbox": "Set up the sandbox in which tests and jobs run commands",
        "harness": "Install a coding CLI, such as Codex, to run as an agent",
    },
    "Set up a server": {
        "serve": "Start a server that stores, tests and serves agents",
        "login": "Sign in to a server",
        "logout": "Sign out of the server",
        "connections": "Connect the server to models",
        "secrets": "Store the tokens and passwords that agents need",
    },
    "Ship an agent": {
        "apply": "Upload agents' files to the server",
        "ls": "List the server's agents, or one agent's versions",
        "diff": "Compare two versions of an agent",
        "ship": "Test an agent and, if it passes, put it in production",
        "deploy": "Deploy an agent to stage, or a tested one to production",
        "rollback": "Go back to an earlier release or version",
        "export": "Download agents from the server as files",
        "rm": "Delete agents from the server",
    },
    "Use a deployed agent": {
        "chat": "Send an agent one message",
        "keys": "Create the API keys with which programs call agents",
        "jobs": "Give an agent work to do in the background",
        "triggers": "See the schedules and webhooks that start jobs",
        "approvals": "Allow or deny what is waiting for a person",
    },
    "Learn from production": {
        "runs": "Read what agents did and cost, and turn a run into a test",
        "monitors": "Show how each version scores on real answers",
        "canary": "Compare a gradual release with production",
        "memory": "See and delete the notes that agents remember",
    },
    "Share a server": {
        "people": "List, add and offboard people",
        "teams": "List teams",
        "roles": "Grant and revoke roles",
        "budgets": "Limit spending and the rate of requests",
        "audit": "Search the log of who changed what",
    },
    "Operate a server": {
        "worker": "Run tests and jobs in a separate process",
        "backup": "Copy the database into one file",
        "restore": "Load a backup into an empty database",
        "vault": "Replace the key that encrypts the secrets",
    },
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(len(name) for summaries in _TASKS.values() for name in summaries)
        for task, summaries in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in summaries.items()])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def main(self, *args: Any, **options: Any) -> Any:
        # Start-up makes over 100,000 objects and little garbage, and exit need not look for any.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        return super().main(*args, **options)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GreenroomError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)
        except PermissionError as error:  # any file can be another account's, as after sudo
            click.echo(f"Error: {no_access(error)}", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="greenroom")
def main() -> None:
    """One file describes an agent: run it, test it, ship it.

    If you are new here, start with `greenroom demo`, and then follow the tutorial in
    docs/guide/terminal-agent.md. `greenroom COMMAND --help` describes each command.
    """
