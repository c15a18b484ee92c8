"""Saved sessions: a folder each, with one append-only log for each agent."""

import fcntl
import json
import os
import secrets
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, TypeAdapter

from greenroom.errors import ConfigError, no_access
from greenroom.folders import state_dir
from greenroom.local.saving.records import SavedAgent, SavedChoices
from greenroom.runtime.events import Event
from greenroom.runtime.transcript import FORMAT, decode_event, encode, repaired
from greenroom.text import printable

if TYPE_CHECKING:
    from greenroom.local.saving.marks import Mark

_MAIN = "main"
_NAME_FILE = "name.json"  # beside the logs, so that a list of sessions need not read them
_NAME_FORMAT = 1
_NAME_LENGTH = 100


@dataclass(frozen=True)
class SessionSummary:
    id: str
    workspace: str
    title: str  # its name or, with none, its first prompt
    updated: datetime
    name: str = ""


@dataclass
class Log:
    format: int = FORMAT  # by its last header
    agent: SavedAgent | None = None
    choices: SavedChoices | None = None
    skills: list[str] = field(default_factory=list)  # those with hooks that the agent loaded
    events: list[Event] = field(default_factory=list)  # with a result for every call
    lines: "dict[int, Event | Mark]" = field(default_factory=dict)  # as written, by line number


def list_sessions(
    root: Path | None = None, unreadable: Callable[[str, OSError], None] = lambda id, error: None
) -> Iterator[SessionSummary]:
    """Lists one workspace's sessions or all, newest first. `unreadable` hears of skipped ones."""
    folder, logs = state_dir() / "sessions", []
    try:
        ids = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise ConfigError(no_access(error)) from None
    for id in ids:
        log = folder / id / f"{_MAIN}.jsonl"
        try:
            logs.append((log.stat().st_mtime, log))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            unreadable(id, error)
    for modified, log in sorted(logs, reverse=True):
        try:
            with log.open("rb") as file:
                header = json.loads(file.readline())
            workspace, title = header["workspace"], header["title"]
        except OSError as error:
            unreadable(log.parent.name, error)
            continue
        except (ValueError, KeyError, TypeError, RecursionError):
            continue  # Killed before its first line was whole, so it holds nothing.
        if root is None or workspace == str(root):
            updated = datetime.fromtimestamp(modified, UTC)
            name = _name(log.parent)
            yield SessionSummary(log.parent.name, workspace, name or title, updated, name)


def matching(sessions: Iterable[SessionSummary], wanted: str, root: Path) -> list[SessionSummary]:
    """Finds the workspace's session of that name or, with none, those whose id starts so."""
    sessions = list(sessions)
    named = [s for s in sessions if s.workspace == str(root) and _same_name(s.name, wanted)]
    return named or [s for s in sessions if s.id.startswith(wanted)]


def _name(folder: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (record := json.loads((folder / _NAME_FILE).read_bytes()))["format"] == _NAME_FORMAT:
            return str(record["name"])
    return ""


def _same_name(one: str, other: str) -> bool:
    first, second = (
        unicodedata.normalize("NFKC", name).casefold().split() for name in (one, other)
    )
    return bool(first) and first == second


class SessionStore:
    """The one writer of a session. Nothing is on disk until `begin`."""

    def __init__(self, root: Path, warn: Callable[[str], None], id: str | None = None) -> None:
        self.id = id or secrets.token_hex(6)
        self.folder = state_dir() / "sessions" / self.id
        self.begun = False
        self._root = root
        self._warn = warn
        self._lock: int | None = None
        self.broken = False

    @classmethod
    def resume(cls, root: Path, wanted: str, warn: Callable[[str], None]) -> "SessionStore":
        store = cls(root, warn, _find(root, wanted, warn).id)
        try:
            store._take_lock()
        except OSError as error:
            raise ConfigError(no_access(error)) from None
        store.begun = True
        return store

    @property
    def resumable(self) -> bool:
        return self.begun and os.path.isfile(self.path())

    @property
    def name(self) -> str:
        return _name(self.folder)

    def free_name(self, name: str) -> str:
        """Returns the name on one line. Raises `ConfigError` if a resume could not go by it."""
        name = " ".join(name.split())
        if not 0 < len(name) <= _NAME_LENGTH or printable(name) != name:
            raise ConfigError(f"A session's name is 1 to {_NAME_LENGTH} characters of plain text.")
        if name.startswith("-") or _same_name(name, "latest"):
            raise ConfigError(f"--resume would not read {name!r} as a name. Choose another.")
        for other in list_sessions(self._root):
            if other.id != self.id and (other.id == name or _same_name(other.name, name)):
                raise ConfigError(f"Session {other.id} goes by {name!r}. Choose another name.")
        return name

    def rename(self, name: str) -> None:
        (self.folder / _NAME_FILE).write_text(encode({"format": _NAME_FORMAT, "name": name}))

    def path(self, task: str | None = None) -> Path:
        return self.folder / f"{task or _MAIN}.jsonl"

    def begin(self, title: str) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True)
            self._take_lock()
        except OSError as error:
            self._give_up(error)
        self.begun = True
        self.open_log(None, workspace=str(self._root), title=" ".join(title[:400].split())[:100])

    def open_log(self, task: str | None, **facts: str) -> None:
        created = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"type": "header", "format": FORMAT, "session": self.id, "created": created}
        self.append(task, {**header, **facts})

    def append(self, task: str | None, record: object) -> None:
        if self.begun and not self.broken:
            try:
                with self.path(task).open("a", encoding="ascii") as file:
                    file.write(encode(record) + "\n")
            except OSError as error:
                self._give_up(error)

    def read(self, task: str | None = None) -> Log:
        """Reads an agent's log, and removes a last line that a crash tore."""
        path, log = self.path(task), Log()
        try:
            *lines, torn = path.read_bytes().split(b"\n")
        except FileNotFoundError:
            return log
        except OSError as error:
            if task is None:
                raise ConfigError(no_access(error)) from None
            self._warn(f"the subagent {task} was left out. {no_access(error)}")
            return log
        for number, line in enumerate(lines, 1):
            try:
                self._take(json.loads(line), number, log)
            except (ValueError, KeyError, TypeError, RecursionError):
                self._warn(f"{path}:{number} is damaged, and was left out")
        try:
            if torn:
                os.truncate(path, path.stat().st_size - len(torn))
        except OSError as error:
            self._give_up(error)
        log.events = list(repaired(e for e in log.lines.values() if isinstance(e, Event)))
        return log

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _take(self, record: dict[str, Any], line: int, log: Log) -> None:
        match record["type"]:
            case "header" if record["format"] > FORMAT:
                raise ConfigError(
                    f"session {self.id} was saved by a newer Greenroom "
                    f"(format {record['format']}). Upgrade to resume it."
                )
            case "header":
                log.format = record["format"]
            case "agent":
                log.agent = TypeAdapter(SavedAgent).validate_python(record)
            case "choices":
                log.choices = TypeAdapter(SavedChoices).validate_python(record)
            case "skill":
                log.skills.append(str(record["name"]))
            case "checkpoint" | "context" | "rewind" | "redo":
                log.lines[line] = _marks().validate_python(record)
            case _:
                log.lines[line] = decode_event(record)

    def _take_lock(self) -> None:
        # The kernel drops this lock with the process, so a crash never leaves a session locked.
        self._lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise ConfigError(
                f"session {self.id} is open in another process. End that one first."
            ) from None

    def _give_up(self, error: OSError) -> None:
        self.broken = True
        self._warn(f"this session is not being saved: {error.strerror} ({self.folder})")


@cache
def _marks() -> "TypeAdapter[Mark]":
    from greenroom.local.saving.marks import Mark

    return TypeAdapter(Annotated[Mark, Field(discriminator="type")])


def _find(root: Path, wanted: str, warn: Callable[[str], None]) -> SessionSummary:
    def unreadable(id: str, error: OSError) -> None:
        if id.startswith(wanted):
            raise ConfigError(no_access(error))
        if wanted == "latest":
            warn(f"session {id} may be later, and was passed over. {no_access(error)}")

    if wanted == "latest":
        if latest := next(list_sessions(root, unreadable), None):
            return latest
        raise ConfigError(f"{root} has no saved session. Start one without --resume.")
    matches = matching(list_sessions(None, unreadable), wanted, root)
    if len(matches) != 1:
        recent = ", ".join(summary.id for summary in (matches or list(list_sessions(root)))[:5])
        problem = "matches several sessions" if matches else "is not a saved session"
        raise ConfigError(f"{wanted!r} {problem}. Recent ones: {recent or 'none'}.")
    (found,) = matches
    if found.workspace != str(root) and os.path.isdir(found.workspace):
        raise ConfigError(f"that session belongs to another workspace. Add -w {found.workspace}")
    return found
