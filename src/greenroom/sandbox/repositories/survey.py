"""The worker's side of `inside.py`: brings a sandbox's changes out, and puts them back."""

import asyncio
import hashlib
import json
import shlex
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from greenroom.sandbox.checkpoints.store import lineage
from greenroom.sandbox.repositories.inside import UNTRACKED
from greenroom.sandbox.repositories.saves import GONE, Entry, Layer, require_inside
from greenroom.sandbox.repositories.urls import RepositoryError
from greenroom.sandbox.workspace import Workspace

MAX_CHANGED_FILES = 100_000
MAX_CHANGED_BYTES = 512 << 20
MAX_DEPTH = 200  # Python makes and removes folders by recursion.
_BATCH_BYTES = 4 << 20
_MAX_ANSWER_BYTES = 128 << 20
_MAX_ANSWER_VALUES = 3_000_000  # five for each path that was touched
_TIMEOUT_S = 600


class Surveyor:
    """Keeps `changes` equal to how a sandbox's workspace differs from its start."""

    def __init__(
        self, sandbox: Workspace, changes: Layer, in_repository: bool, note: Callable[[str], None]
    ) -> None:
        self._sandbox, self._changes, self._note = sandbox, changes, note
        self._in_repository = in_repository
        self._start = b""  # packed, as the program inside reads it
        self._known: dict[str, Any] = {}  # the last state of each path that has been touched

    def start_from(self, given: Layer) -> None:
        """Takes the given files as the start, without a look at the sandbox."""
        folders = {folder for path in given.entries for folder in lineage(path)}
        state = {folder: [stat.S_IFDIR | 0o755, "", "", ""] for folder in folders}
        state |= {path: [each.mode, each.digest, "", ""] for path, each in given.entries.items()}
        self._start = zlib.compress(json.dumps(state).encode())

    async def start_here(self) -> None:
        """Takes the workspace as it is now as the start."""
        self._start = await self._ask(self._request(whole=True), self._start)

    async def restore(self) -> None:
        steps, contents = [], bytearray()
        for step, content in self._steps():
            steps.append(step)
            contents += content
            if len(contents) >= _BATCH_BYTES:
                await self._ask({"steps": steps}, bytes(contents))
                steps, contents = [], bytearray()
        if steps:
            await self._ask({"steps": steps}, bytes(contents))

    async def update(self, unsaved: set[str]) -> None:
        """Surveys the sandbox, and adds each path that `changes` has anew to `unsaved`."""
        answer = await self._ask(self._request(whole=False), self._start)
        try:
            found, known, closed = await asyncio.to_thread(_read_answer, answer)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error):
            raise RepositoryError("Cannot save the workspace: its survey is garbled.") from None
        entries = self._changes.entries
        for path in sorted(closed)[:5]:
            self._note(f"{path or 'The workspace'} cannot be read, so its changes are not saved.")
        for path in {*found, *entries} if closed else ():
            if "" in closed or not closed.isdisjoint(lineage(path)):
                found.pop(path, None)
                found.update({path: entries[path]} if path in entries else {})
        _require_room(found)
        for path in entries.keys() - found.keys():
            self._changes.drop(path)
            unsaved.add(path)
        new = {path: entry for path, entry in found.items() if entries.get(path) != entry}
        for path, entry in new.items():
            if not entry.is_file:
                self._changes.put(path, entry)
                unsaved.add(path)
        await self._copy({path: entry for path, entry in new.items() if entry.is_file}, unsaved)
        self._known = known

    async def _copy(self, wanted: Mapping[str, Entry], unsaved: set[str]) -> None:
        waiting = sorted(wanted, key=lambda path: wanted[path].size)
        while waiting:
            size = min(wanted[waiting[-1]].size, _BATCH_BYTES)
            batch = [waiting.pop() for _ in range(min(len(waiting), _BATCH_BYTES // (size + 1024)))]
            batch = batch or [waiting.pop()]
            heads = await self._sandbox.read_each([Path(path) for path in batch], size)
            for path, head in zip(batch, heads, strict=True):
                # One that has gone since the survey is left to the next.
                if isinstance(head, bytes) and await self._copy_rest(path, wanted[path], head):
                    unsaved.add(path)

    async def _copy_rest(self, path: str, entry: Entry, head: bytes) -> bool:
        content, digest = self._changes.content(path), hashlib.sha256()
        chunk: bytes | OSError = head[: entry.size]
        with content.with_suffix(".new").open("wb") as file:
            while chunk:
                if isinstance(chunk, OSError):
                    return False
                file.write(chunk)
                digest.update(chunk)
                if not (left := min(entry.size - file.tell(), _BATCH_BYTES)):
                    break
                (chunk,) = await self._sandbox.read_each([Path(path)], left, file.tell())
            size = file.tell()
        content.with_suffix(".new").replace(content)
        # Its own digest, so that a file which changed since the survey is copied again.
        by_index = entry.digest.startswith("index:") and size == entry.size
        name = entry.digest if by_index else digest.hexdigest()[:24]
        self._changes.put(path, replace(entry, digest=name, size=size))
        return True

    def _steps(self) -> Iterator[tuple[list[Any], bytes]]:
        entries = sorted(self._changes.entries.items())
        yield from ((["remove", path, 0], b"") for path, each in entries[::-1] if each == GONE)
        for path, entry in entries:
            if stat.S_ISDIR(entry.mode):
                yield ["folder", path, 0], b""
            elif stat.S_ISLNK(entry.mode):
                yield ["link", path, entry.digest], b""
            elif entry.is_file:
                with self._changes.content(path).open("rb") as file:
                    for at in range(0, entry.size or 1, _BATCH_BYTES):
                        chunk = file.read(_BATCH_BYTES)
                        yield ["append" if at else "write", path, len(chunk)], chunk
        for path, entry in entries[::-1]:  # last, as a folder may be read-only
            if entry.is_file or stat.S_ISDIR(entry.mode):
                yield ["mode", path, stat.S_IMODE(entry.mode)], b""

    def _request(self, *, whole: bool) -> dict[str, Any]:
        return {"whole": whole, "known": self._known, "in_repository": self._in_repository}

    async def _ask(self, request: Mapping[str, Any], data: bytes) -> bytes:
        stdin = json.dumps(request).encode() + b"\n" + data
        root = self._sandbox.root
        answer = await self._sandbox.query(_command(), root, stdin=stdin, timeout_s=_TIMEOUT_S)
        if not answer or not answer.startswith(b"+"):
            cause = (answer or b"")[1:500].decode(errors="replace")
            cause = cause or "the sandbox has ended, has no python3, or reached one of its limits"
            action = "restore" if "steps" in request else "save"
            raise RepositoryError(f"Cannot {action} the workspace: {cause}.")
        return answer[1:]


@cache
def _command() -> str:
    source = files(__package__).joinpath("inside.py").read_text()
    # The agent may have put a Python of its own first on PATH, which can be broken at this step.
    path = "/opt/greenroom/python/bin:/usr/local/bin:/usr/bin:/bin:$PATH"
    return f"PATH={path} exec python3 -ISc {shlex.quote(source)}"


def _read_answer(packed: bytes) -> tuple[dict[str, Entry], dict[str, Any], set[str]]:
    """Believes nothing of it, since the agent can interfere with the program that wrote it."""
    text = zlib.decompressobj().decompress(packed, _MAX_ANSWER_BYTES)
    if sum(map(text.count, b",[{")) > _MAX_ANSWER_VALUES:
        raise RepositoryError(
            f"Cannot save the workspace: far more than {MAX_CHANGED_FILES:,} files have been "
            "touched. Name what can be made again in a .gitignore."
        )
    answer = json.loads(text)
    found, known = {}, dict(answer["touched"])
    for path, state in answer["changed"].items():
        require_inside(path)
        found[path] = GONE
        if state:
            size = int(state[2].partition(":")[0] or 0)
            mode, untracked = int(state[0]) & 0o170777, state[3] == UNTRACKED
            found[path], known[path] = Entry(mode, str(state[1]), abs(size), untracked), state
    return found, known, set(answer["closed"])


def _require_room(found: Mapping[str, Entry]) -> None:
    if deep := next((path for path in found if path.count("/") > MAX_DEPTH), None):
        raise RepositoryError(
            f"Cannot save the workspace: {deep[:100]!r}… is over {MAX_DEPTH} folders deep. "
            "Remove it, or name it in a .gitignore."
        )
    size = sum(entry.size for entry in found.values())
    if len(found) > MAX_CHANGED_FILES or size > MAX_CHANGED_BYTES:
        largest = max(found, key=lambda path: found[path].size)
        raise RepositoryError(
            f"Cannot save the workspace: {len(found):,} files with {size >> 20:,} MiB have "
            f"changed, and the limits are {MAX_CHANGED_FILES:,} and {MAX_CHANGED_BYTES >> 20:,} "
            f"MiB. The largest is {largest!r}. Name what can be made again in a .gitignore."
        )
