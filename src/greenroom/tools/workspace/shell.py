"""Bash, BashOutput and KillShell."""

from typing import Any

from pydantic import AliasChoices, Field

from greenroom.policy.actions import Command
from greenroom.sandbox.process import UNATTENDED
from greenroom.sandbox.workspace import Workspace
from greenroom.threads import in_thread
from greenroom.tools.tool import Arguments, CallContext, M, Tool, ToolError, ToolOutput
from greenroom.tools.workspace.background import BackgroundCommand, BackgroundCommands
from greenroom.tools.workspace.base import OUTPUT_CHARACTERS, WorkspaceTool
from greenroom.tools.workspace.hardening import harden
from greenroom.tools.workspace.screen import as_shown, has_codes

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 600_000
MOST_IN_BACKGROUND = 50
_CUT = "[The middle of this long output is left out. To see it, filter it with grep or sed -n.]"


def shell_tools(
    workspace: Workspace, commands: BackgroundCommands | None = None
) -> list[Tool[Any]]:
    """Makes one agent's set, which keeps its background commands in `commands`."""
    commands = BackgroundCommands() if commands is None else commands
    return [tool(workspace, commands) for tool in (Bash, BashOutput, KillShell)]


class _ShellTool(WorkspaceTool[M]):
    def __init__(self, workspace: Workspace, commands: BackgroundCommands) -> None:
        super().__init__(workspace)
        self.commands = commands

    async def news(self, command: BackgroundCommand, state: str) -> ToolOutput:
        """Tells how a background command stands, and what it has printed since the last time."""
        printed, detail = command.take_output(), {}
        if not command.running:
            self.commands.end_seen(command)
            detail["exit_code"] = command.process.exit_code
        text = _lines(f"{command.id} {state}.", await _shortened(printed))
        return ToolOutput(text, detail=detail)


class BashArguments(Arguments):
    command: str = Field(min_length=1)
    timeout: int | None = Field(
        None,
        gt=0,
        le=MAX_TIMEOUT_MS,
        description=f"Milliseconds. Default {DEFAULT_TIMEOUT_MS}, or none in the background",
    )
    workdir: str | None = Field(None, description="Where it starts. Default: the workspace")
    background: bool = Field(
        False,
        validation_alias=AliasChoices("background", "run_in_background"),
        description="Return at once, with an id for BashOutput and KillShell",
    )


class Bash(_ShellTool[BashArguments]):
    name = "Bash"
    description = (
        "Run a command in a new bash shell, with no input. Nothing carries over between calls. "
        "Plain reads such as git log, git diff, ls and grep need no approval."
    )
    arguments = BashArguments

    def action(self, args: BashArguments) -> Command:
        return Command(args.command, self.locate(args.workdir or ""), args.background)

    def is_polling(self, arguments: str) -> bool:
        return bool(self.commands.running) and "sleep" in arguments

    async def run(self, args: BashArguments, context: CallContext) -> ToolOutput:
        if args.background and len(self.commands.running) >= MOST_IN_BACKGROUND:
            raise ToolError(
                f"{MOST_IN_BACKGROUND} background commands are running. End one with KillShell."
            )
        cwd, disk, read_only = self.action(args).cwd, self.workspace.disk, context.because_read_only
        command = await disk.run(
            lambda: harden(args.command, cwd, disk, context.closed(), read_only=read_only),
            long=True,
        )
        with self.explaining("start a command in", cwd):
            process = await self.workspace.start(
                command.text, cwd=cwd, env=UNATTENDED, merge_stderr=True
            )
        if args.background:
            name = self.commands.add(args.command, process, args.timeout and args.timeout / 1000).id
            return ToolOutput(f"Started {name}. Read it with BashOutput, end it with KillShell.")
        timeout_ms = args.timeout or DEFAULT_TIMEOUT_MS
        done = await process.finish(timeout_ms / 1000)
        status = f"exit status {done.exit_code}" if done.exit_code else ""
        if done.timed_out:
            status = (
                f"the command was killed after {timeout_ms} ms. Give it a longer timeout "
                f"(at most {MAX_TIMEOUT_MS}), or run it in the background."
            )
        note = "[Paths that a rule closes are left out.]" if command.leaves_paths_out else ""
        return ToolOutput(
            _lines(status, await _shortened(done.stdout), note),
            is_error=bool(status),
            detail={"exit_code": done.exit_code},
        )

    async def aclose(self) -> None:
        await self.commands.aclose()


class OutputArguments(Arguments):
    bash_id: str


class BashOutput(_ShellTool[OutputArguments]):
    name = "BashOutput"
    description = "Get a background command's state, and what it has printed since the last call."
    arguments = OutputArguments

    def is_polling(self, arguments: str) -> bool:
        return bool(self.commands.running)

    async def run(self, args: OutputArguments, context: CallContext) -> ToolOutput:
        command = self.commands.find(args.bash_id)
        return await self.news(command, command.state)


class KillArguments(Arguments):
    shell_id: str


class KillShell(_ShellTool[KillArguments]):
    name = "KillShell"
    description = "End a background command and everything that it started."
    arguments = KillArguments

    async def run(self, args: KillArguments, context: CallContext) -> ToolOutput:
        command = self.commands.find(args.shell_id)
        state = "was killed" if command.process.exit_code is None else "had already ended"
        await command.stop("agent")
        return await self.news(command, state)


async def _shortened(printed: str) -> str:
    if has_codes(printed):
        printed = await in_thread(as_shown, printed)
    if len(printed) > OUTPUT_CHARACTERS:
        half = OUTPUT_CHARACTERS // 2
        printed = _lines(printed[:half], _CUT, printed[-half:])
    return printed.rstrip("\n")


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))
