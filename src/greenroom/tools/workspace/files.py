"""ReadFile, WriteFile and EditFile."""

import asyncio
import base64
import os
import re
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import Field, PrivateAttr

from greenroom.models.messages import FileView, Image
from greenroom.policy.actions import Edit, Read
from greenroom.sandbox.workspace import MAX_FILE_BYTES
from greenroom.threads import in_thread
from greenroom.tools.tool import Arguments, CallContext, ToolError, ToolOutput
from greenroom.tools.workspace.base import PathText, WorkspaceTool, is_binary, room_in
from greenroom.tools.workspace.edits import is_utf8, replace_text, saved_like, unified_diff
from greenroom.tools.workspace.paging import Pager, arguments_for
from greenroom.tools.workspace.views import Seen, version_of

_CHUNK_BYTES = 1 << 20
_SCAN_BYTES = 512 << 20
_IMAGE_BYTES = 20_000_000  # It is scaled to fit each provider when it is sent.
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}
_CHANGED = "has changed since you read it"


class FileArguments(Arguments):
    path: PathText = Field(min_length=1, description="Absolute, or relative to the workspace")


class ReadArguments(FileArguments):
    offset: int | None = Field(None, ge=0, description="First line to show, counted from 1")
    limit: int | None = Field(None, ge=1, description="Most lines to show")
    column: int | None = Field(None, ge=1, description="Where to go on in a line that was cut")


class ReadFile(WorkspaceTool[ReadArguments]):
    name = "ReadFile"
    description = (
        "Read a text file, with line numbers, or view a PNG, JPEG, GIF or WebP image. "
        "A long file comes in parts: continue with offset."
    )
    arguments = ReadArguments
    concurrent = True

    def action(self, args: ReadArguments) -> Read:
        return Read(self.locate(args.path))

    async def run(self, args: ReadArguments, context: CallContext) -> ToolOutput:
        path, start = self.locate(args.path), (args.offset or 1, args.column or 1)
        with self.explaining("read", path):
            # In one read, so that the page and the version are of the same content.
            data = await self.workspace.read_part(path, MAX_FILE_BYTES + 1)
            for media_type, signature in _IMAGE_TYPES.items():
                if re.match(signature, data):
                    return self._image(path, media_type, data)
            if is_binary(data):
                raise ToolError(f"{self.show(path)} is binary or UTF-16. Read it with a command.")
            page = Pager(start, args.limit or 2000, room_in(context))
            await self._fill(page, path, data)
        if len(data) > MAX_FILE_BYTES:  # No tool changes it, so it needs no version.
            return ToolOutput(page.text())
        name = os.path.normpath(self.show(path))
        return ToolOutput(page.text(), view=FileView(name, version_of(data), start, page.end))

    async def _fill(self, page: Pager, path: Path, head: bytes) -> None:
        for position in range(0, _SCAN_BYTES, _CHUNK_BYTES):
            if position < MAX_FILE_BYTES:
                chunk = head[position : position + _CHUNK_BYTES]
            else:
                chunk = await self.workspace.read_part(path, _CHUNK_BYTES, position)
            if not page.feed(chunk, last=len(chunk) < _CHUNK_BYTES):
                return
            await asyncio.sleep(0)  # A long file must not hold up other runs.
        raise ToolError(
            f"ReadFile goes no further than {_SCAN_BYTES >> 20} MiB into a file. "
            "Use a command such as tail."
        )

    def _image(self, path: Path, media_type: str, data: bytes) -> ToolOutput:
        if len(data) > _IMAGE_BYTES:
            raise ToolError(f"{self.show(path)} is over {_IMAGE_BYTES:,} bytes. Scale a copy down.")
        image = Image.of(media_type, base64.b64encode(data).decode())
        return ToolOutput(f"The image {self.show(path)}", images=(image,))


class _ChangeArguments(FileArguments):
    _approved: str | None = PrivateAttr(None)  # the report of the change that a person was shown


@dataclass(frozen=True, slots=True)
class _Change:
    before: bytes
    after: bytes
    report: str
    view: FileView | None
    note: str = ""


class _Unseen(ToolError):
    """The change would replace text that the agent has not seen."""


F = TypeVar("F", bound=_ChangeArguments)
# Agents that share a folder must not lose each other's edits to one file.
_locks: WeakValueDictionary[tuple[int, Path], asyncio.Lock] = WeakValueDictionary()


class _ChangingTool(WorkspaceTool[F]):
    @abstractmethod
    async def _plan(self, args: F, path: Path, seen: Seen) -> _Change:
        """Works out the change from the file as it is now, or refuses it."""

    def action(self, args: F) -> Edit:
        return Edit(self.locate(args.path))

    async def preview(self, args: F, context: CallContext) -> str | None:
        path = self.locate(args.path)
        try:
            change = await self._plan(args, path, self._seen(path, context))
        except _Unseen:
            raise
        except (ToolError, OSError):  # These tell of its content, so they wait for the approval.
            return None
        args._approved = change.report
        return await self._diff(path, change)

    async def run(self, args: F, context: CallContext) -> ToolOutput:
        path, disk = self.locate(args.path), self.workspace.disk
        real = await disk.run(lambda: disk.resolve(path))
        async with _locks.setdefault((id(asyncio.get_running_loop()), real), asyncio.Lock()):
            with self.explaining("change", path):
                change = await self._plan(args, path, self._seen(path, context))
                if args._approved not in (None, change.report):
                    raise ToolError(
                        f"{self.show(path)} changed while the user was asked. Read it again."
                    )
                await self.workspace.write(path, change.after)
        detail = {"path": self.show(path), "diff": await self._diff(path, change)}
        return ToolOutput(change.report + change.note, detail=detail, view=change.view)

    def _seen(self, path: Path, context: CallContext) -> Seen:
        return Seen(os.path.normpath(self.show(path)), context.views())

    async def _diff(self, path: Path, change: _Change) -> str:
        return await in_thread(unified_diff, self.show(path), change.before, change.after)


class WriteArguments(_ChangeArguments):
    content: str


class WriteFile(_ChangingTool[WriteArguments]):
    name = "WriteFile"
    description = (
        "Create a file, with any missing folders, or replace one that you have read whole. "
        "To change part of a file, use EditFile."
    )
    arguments = WriteArguments
    needs_read = True

    async def _plan(self, args: WriteArguments, path: Path, seen: Seen) -> _Change:
        given, name = _encode(args.content), self.show(path)
        try:
            before, exists = await self.workspace.read(path), True
        except FileNotFoundError:
            before, exists = b"", False
        if not is_utf8(before):
            raise ToolError(
                f"{name} is not UTF-8 text, and writing UTF-8 over it would damage it. "
                "Change it with a command that keeps its encoding."
            )
        if self.needs_read and exists:
            _require_seen(name, before, seen)
        after = saved_like(before, given)
        kept = " It keeps its line ends and byte order mark." if after != given else ""
        verb = "Replaced" if exists else "Created"
        report = f"{verb} {name} ({len(after):,} bytes).{kept}"
        return _Change(before, after, report, seen.after_writing(after))


def _require_seen(name: str, content: bytes, seen: Seen) -> None:
    if seen.is_stale(content):
        raise _Unseen(f"{name} {_CHANGED}. Read it again, and keep what is new.")
    if content and seen.version is None:
        raise _Unseen(
            f"{name} exists, and its text is not in this conversation. Read it with ReadFile first."
        )
    if content and (gap := seen.first_gap()):
        raise _Unseen(
            f"you have seen only part of {name}. Read on with {arguments_for(gap)}, "
            "or use EditFile."
        )


class EditArguments(_ChangeArguments):
    old_string: str = Field(description="Exact text, without ReadFile's line numbers")
    new_string: str
    replace_all: bool = Field(False, description="Replace every occurrence")


class EditFile(_ChangingTool[EditArguments]):
    name = "EditFile"
    description = (
        "Replace exact text in a file. old_string must occur once, unless replace_all is set: "
        "include enough of its surroundings, with their indentation."
    )
    arguments = EditArguments

    async def _plan(self, args: EditArguments, path: Path, seen: Seen) -> _Change:
        before, name = await self.workspace.read(path), self.show(path)
        if is_binary(before):
            raise ToolError(f"{name} is binary or UTF-16. Change it with a command.")
        old, new = _encode(args.old_string), _encode(args.new_string)
        after, count = await in_thread(
            lambda: replace_text(before, old, new, every=args.replace_all)
        )
        # One match replaces only text that the call spells out. More may lie in what is new.
        stale = seen.is_stale(before)
        if stale and count > 1:
            raise ToolError(f"{name} {_CHANGED}. Read it again before you replace all.")
        note = f" The rest of it {_CHANGED}." if stale else ""
        report = f"Edited {name} ({count} replaced)."
        return _Change(before, after, report, seen.after_editing(before, after), note)


def _encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ToolError("the text holds half of a surrogate pair. Send whole characters.") from None
