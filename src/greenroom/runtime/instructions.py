"""Gives an agent the project's AGENTS.md files: the workspace's at once, a folder's on arrival."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from greenroom.agents.instructions import Instructions
from greenroom.disk import Disk
from greenroom.models.messages import Text, UserMessage
from greenroom.policy.actions import Action, Command, Edit, OnFiles
from greenroom.policy.needs import targets
from greenroom.policy.reading import readings
from greenroom.policy.rights import Rights
from greenroom.policy.script import parse_script
from greenroom.runtime.events import Notice
from greenroom.runtime.host import Host
from greenroom.runtime.thread import Thread
from greenroom.sandbox.workspace import Workspace
from greenroom.tools.tool import CallContext, Tool, ToolError, ToolOutput, ToolWrapper

_MOST_DEPTH = 100  # of a folder whose instructions are looked for
_OTHERS_CODE = {".git", "node_modules", "site-packages"}


class ProjectInstructions:
    """Serves one run of one agent, whose deny rules hold for all but the workspace's own files."""

    def __init__(
        self, host: Host, workspace: Workspace, rights: Rights, thread: Thread, limit: int
    ) -> None:
        self._host, self._workspace, self._rights, self._thread = host, workspace, rights, thread
        self._limit = limit  # characters of one folder's
        self._by_folder: dict[Path, list[UserMessage]] = {}
        self._in_prompt: set[Path] = set()

    async def for_prompt(self) -> str:
        files = [await self._within_rights(file) for file in await self._read(Path())]
        self._in_prompt = {each.real for file in files for each in file.walk()}
        return "\n\n".join(filter(None, map(str, files)))

    def watching(self, tools: Iterable[Tool[Any]]) -> list[Tool[Any]]:
        return [_Watched(tool, self) for tool in tools]

    async def arrive(self, action: Action) -> None:
        """Mails the instructions of the folders that a call works in, unless the agent has them.

        Raises `ToolError` if the call may write, and the model has not yet read them.
        """
        if not isinstance(action, OnFiles):
            return
        thread, disk, unread = self._thread, self._workspace.disk, []
        folders, may_write = await disk.run(
            partial(self._reach, action), long=isinstance(action, Command)
        )
        for folder in folders:
            if folder not in self._by_folder:
                self._by_folder[folder] = await self._messages(folder)
            for message in self._by_folder[folder]:
                # The history is the record, so a fork, a resume and a compaction need no other.
                if message not in thread.inbox and message not in thread.messages:
                    thread.inbox.append(message)
                # By name, or one that compaction keeps cutting would stop every write.
                given = (each.standing for each in thread.messages if isinstance(each, UserMessage))
                if may_write and message.standing not in given:
                    unread.append(message.standing)
        if unread:
            raise ToolError(
                f"the call did not run, as you have not yet seen {' and '.join(unread)}. The next "
                "message has the instructions. Make the call again, as they ask."
            )

    def _reach(self, action: OnFiles) -> tuple[list[Path], bool]:
        """Lists the folders on the way to where a call works, and says whether it may write."""
        disk = self._workspace.disk
        if isinstance(action, Command):
            places, may_write = _places(action, disk)
        else:
            places, may_write = {action.path}, isinstance(action, Edit)
        root, folders = disk.resolve(self._workspace.root), set()
        for place in map(disk.resolve, places):
            if place.is_relative_to(root):
                below = (place if disk.is_folder(place) else place.parent).relative_to(root)
                below = Path(*below.parts[:_MOST_DEPTH])
                folders |= {below, *below.parents}
        ours = (each for each in folders if each.parts and _OTHERS_CODE.isdisjoint(each.parts))
        return sorted(ours), may_write

    async def _messages(self, folder: Path) -> list[UserMessage]:
        messages = []
        for file in await self._read(folder):
            may_read = await self._workspace.disk.run(partial(self._may_read, file))
            if not (may_read and self._is_new(file)):
                continue
            text = str(await self._within_rights(file.importing_only(self._is_new)))
            if len(text) > self._limit:
                text = f"They are too long to show here. Read {folder / file.path.name}."
            if text:
                lead = (
                    f"The project has instructions for work in {folder}/. Follow them there, over "
                    "the general ones, and check against them what you have already changed."
                )
                parts = (Text(f"{lead}\n\n{text}"),)
                messages.append(UserMessage(parts, automatic=True, standing=file.name))
        return messages

    async def _read(self, folder: Path) -> list[Instructions]:
        files, notices = await self._host.instructions(folder)
        for notice in notices:
            self._thread.emit(Notice(notice))
        return files

    async def _within_rights(self, file: Instructions) -> Instructions:
        if not file.imports:  # and so no sandbox has to start
            return file
        return await self._workspace.disk.run(lambda: file.importing_only(self._may_read))

    def _is_new(self, file: Instructions) -> bool:
        return file.real not in self._in_prompt

    def _may_read(self, file: Instructions) -> bool:
        paths = [file.path, file.real]
        if not os.path.isabs(file.name):  # An agent in a worktree has its own copy of the project.
            moved = (os.path.relpath(path, self._host.workspace.root) for path in paths)
            paths = [Path(os.path.normpath(self._workspace.root / path)) for path in moved]
        return all(map(self._rights.may_read, paths))


def _places(command: Command, disk: Disk) -> tuple[set[Path], bool]:
    """Finds where a command runs and what it names for writing, and whether it may write."""
    if (script := parse_script(command.text, command.cwd, disk)) is None:
        return {command.cwd}, True
    writers = [call for call in script.calls if not readings(call)]
    files = {path for each in script.redirects if each.writes for path in targets(each)}
    files.discard(Path(os.devnull))
    places = {command.cwd, *files}.union(*(call.folders for call in script.calls))
    for call in writers:
        named = {os.path.dirname(word.text or "") for word in call.argv[1:] if not word.is_flag}
        places |= {folder / name for folder in call.folders if folder for name in named}
    return set(filter(None, places)), bool(writers or files)


class _Watched(ToolWrapper):
    def __init__(self, tool: Tool[Any], instructions: ProjectInstructions) -> None:
        super().__init__(tool)
        self._instructions = instructions

    async def preview(self, args: Any, context: CallContext) -> str | None:
        await self._instructions.arrive(self.action(args))  # or a person would be asked twice
        return await self.tool.preview(args, context)

    async def run(self, args: Any, context: CallContext) -> ToolOutput:
        await self._instructions.arrive(self.action(args))
        return await self.tool.run(args, context)
