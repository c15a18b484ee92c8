"""Finds an agent's file, and saves a case in it or in one of its datasets."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from greenroom.agents.add_case import add_case, entries_in
from greenroom.agents.add_row import add_row, rows_in
from greenroom.agents.file_store import MAX_FILE_BYTES
from greenroom.agents.problems import SpecError, listed, quoted
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import Dataset, Fields
from greenroom.agents.spec.schema import MOST_TESTS
from greenroom.agents.spec.validate import validate
from greenroom.atomic import replace_file
from greenroom.errors import ConfigError, GreenroomError
from greenroom.local.host import read_project
from greenroom.local.loading.files import MAX_BYTES, SKIPPED_FOLDERS
from greenroom.local.loading.trust_check import trust_request
from greenroom.local.options import SessionOptions
from greenroom.local.trust import Untrusted, record_trust
from greenroom.text import slugify

_SUFFIXES = (".yaml", ".yml", ".json", ".md")
_MOST_FILES = 20_000  # that a search looks at


class Repeated(ConfigError):
    """Refuses a case that the agent has already."""


@dataclass(frozen=True)
class AgentFile:
    path: Path
    name: str  # of the agent, as the file has it
    entries: list[Case]  # of its `tests`

    @classmethod
    def at(cls, path: Path, slug: str) -> Self:
        """Reads the agent from a file. Raises `ConfigError`."""
        try:
            agents = entries_in(_read(path), path)
        except SpecError as error:
            raise SpecError(replace(each, file=str(path)) for each in error.errors) from None
        for name, entries in agents.items():
            if slug in (name, slugify(name)):
                return cls(path, name, entries)
        raise ConfigError(f"{path} does not hold the agent {slug}.")

    @classmethod
    def find(cls, slug: str, root: Path) -> Self:
        """Looks below a folder for the one file that holds the agent. Raises `ConfigError`."""
        found: dict[Path, Self] = {}
        for path in _files_below(root):
            with suppress(ConfigError):
                if _mentions(path, slug):
                    found.setdefault(path.resolve(), cls.at(path, slug))
        if len(found) > 1:
            paths = listed([str(each.path) for each in found.values()], 10)
            raise ConfigError(f"Several files hold {slug}: {paths}. Name one with --file.")
        if not found:
            raise ConfigError(f"No valid file below this folder holds {slug}. Name it with --file.")
        return found.popitem()[1]

    async def save(self, case: Fields, dataset: str | None = None) -> Path:
        """Adds a case that the agent does not have yet, and returns the file that changed."""
        self._require_new(validate(Case, case))
        if dataset is None:
            if len(self.entries) >= MOST_TESTS:
                raise ConfigError(f"{self.path} has {MOST_TESTS} cases. Save it with --dataset.")
            options = SessionOptions(agent_file=f"{self.path.absolute()}#{self.name}")
            await save_in_agent(self.path, self.name, case, options)
            return self.path
        path, entry = self._dataset(dataset)
        _rewrite(path, lambda text: add_row(text, path, entry, case), MAX_FILE_BYTES)
        return path

    @property
    def _datasets(self) -> dict[Path, Dataset]:
        datasets = (entry for entry in self.entries if isinstance(entry, Dataset))
        return {Path(os.path.normpath(self.path.parent / each.file)): each for each in datasets}

    def _dataset(self, word: str) -> tuple[Path, Dataset]:
        for path, entry in self._datasets.items():
            if (
                word in (entry.name, entry.file, path.name)
                or path.resolve() == Path(word).resolve()
            ):
                return path, entry
        known = listed(map(str, self._datasets))
        fix = f"It has {known}." if self._datasets else "List it under `tests`, as `- file: PATH`."
        raise ConfigError(f"{self.name} has no dataset {quoted(word)}. {fix}")

    def _require_new(self, case: Case) -> None:
        for path, other in self._cases():
            if case.repeats(other):
                name = f", as {quoted(other.name, 200)}" if other.name else ""
                raise Repeated(
                    f"{path} has this case already{name}. Edit it there, or give the new one "
                    "another --name and other checks."
                )

    def _cases(self) -> Iterator[tuple[Path, Case]]:
        yield from ((self.path, each) for each in self.entries if not isinstance(each, Dataset))
        for path, entry in self._datasets.items():
            with suppress(ConfigError):  # which `validate` and `apply` report
                rows = rows_in(_read(path, MAX_FILE_BYTES), path, entry)
                yield from ((path, case) for case in _whole_cases(rows))


async def save_in_agent(
    path: Path, name: str, case: Mapping[str, object], options: SessionOptions
) -> None:
    """Adds a case to an agent's file. A trusted file stays trusted, and no other becomes so."""

    async def untrusted() -> Untrusted | None:
        project = await read_project(replace(options, trust=False))
        same = (item for item in project.untrusted if item.path.resolve() == path.resolve())
        return next(same, None)

    trusted = await untrusted() is None
    text = _rewrite(path, lambda text: add_case(text, path, name, case), MAX_BYTES)
    if trusted and (waiting := await untrusted()):
        record_trust([trust_request(waiting.path, text.encode(), (), waiting.scripts)])


def _rewrite(path: Path, change: Callable[[str], str], most_bytes: int) -> str:
    text = change(before := _read(path, most_bytes))
    if len(text.encode()) > most_bytes:
        raise ConfigError(
            f"{path} cannot take the case. It would be larger than {most_bytes // 10**6} MB."
        )
    try:
        with path.open("r+b") as file:  # which a read-only file refuses
            if file.read() != before.encode():
                raise GreenroomError(f"{path} has just changed. Try again.")
        replace_file(path, text)
    except OSError as error:
        raise GreenroomError(f"Cannot add the case to {path}: {error.strerror}.") from None
    return text


def _read(path: Path, most_bytes: int = MAX_BYTES) -> str:
    """Returns a file's text with its line breaks, and its byte order mark if it has one."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise ConfigError(f"{path} is larger than {most_bytes // 10**6} MB.")
        return data.decode()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _whole_cases(rows: Iterable[Fields]) -> Iterator[Case]:
    for row in rows:
        with suppress(ValueError):  # It needs its dataset's defaults.
            yield Case.model_validate(row)


def _files_below(root: Path) -> Iterator[Path]:
    seen = 0
    for folder, folders, names in os.walk(root):
        if (seen := seen + len(names)) > _MOST_FILES:
            raise ConfigError("This folder is too large to search. Name the agent's --file.")
        visible = (name for name in folders if name == ".agents" or not name.startswith("."))
        folders[:] = sorted(name for name in visible if name not in SKIPPED_FOLDERS)
        paths = (Path(folder, name) for name in sorted(names) if name != "SKILL.md")
        yield from (path for path in paths if path.suffix.lower() in _SUFFIXES and path.is_file())


def _mentions(path: Path, slug: str) -> bool:
    """Spares most files their parsing: an agent is named by its file, its `name` or its `slug`."""
    values = re.findall(r"""\b(?:name|slug)["']?\s*:\s*([^\r\n]{1,200})""", _read(path))
    return slugify(path.stem) == slug or any(slugify(slug) in slugify(text) for text in values)
