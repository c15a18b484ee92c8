"""Reads the files and folders that a spec names from this machine's disk, and hashes them."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from greenroom.agents.documents import markup_of, text_of
from greenroom.agents.file_store import (
    MAX_FILE_BYTES,
    Member,
    MemoryFiles,
    is_portable,
    is_reference,
    reference_to,
    write_manifest,
)
from greenroom.agents.problems import Lines, Location, Problem, SpecError, listed
from greenroom.agents.skill import Skill
from greenroom.agents.spec.entries import ApplyFile
from greenroom.agents.spec.paths import Content, PathField, S, with_paths
from greenroom.agents.spec.schema import Spec
from greenroom.folders import RECORDINGS
from greenroom.sandbox.ignores import IGNORE_FILES, IgnoreFile, Ignores, is_ignored

_EMPTY_FOLDER = reference_to(write_manifest({}))
_NAMED = 10  # of the files that are left out for one cause
_HIDDEN = "as hidden or ignored"
_NO_DOCUMENT = "as only text, markdown and HTML are read. Convert each, or list it in .ignore"
_NO_TEXT = "as the content is not UTF-8 or UTF-16 text. Save each as UTF-8"

MayRead = Callable[[Path, Path], bool]  # takes a file's path in its folder, and its real path


class _Frozen(NamedTuple):
    ref: str
    files: int
    size: int
    notes: list[str]  # of what was left out, each as the rest of a sentence about the path


class LocalFiles(MemoryFiles):
    """Replaces the paths in specs by references, and keeps the content behind them."""

    def __init__(self, skills: Iterable[Skill] = (), may_read: MayRead | None = None) -> None:
        """The folders of `skills` may be named even outside the project, as personal ones are.

        A document that fails `may_read` is never opened.
        """
        super().__init__()
        self.may_read = may_read
        self.warnings: list[str] = []
        self._skill_folders = {_real(skill.folder) for skill in skills if skill.folder}
        self._read: dict[tuple[Path, Path, Content], _Frozen] = {}
        self._named_by: dict[Path, set[Path]] = {}

    def freeze(self, section: S, file: Path | None, lines: Lines | None = None) -> S:
        """Returns the section with references for its paths, or raises `SpecError`.

        Paths start at the folder of `file`, or at the current folder if there is no file.
        """
        frozen = self._with_references(section, file, lines)
        if isinstance(frozen, Spec):
            return cast(S, self._with_rows(frozen, (), file, lines))
        if isinstance(frozen, ApplyFile) and any(each.spec.datasets for each in frozen.agents):
            agents = []
            for index, each in enumerate(frozen.agents):
                spec = self._with_rows(each.spec, ("agents", index, "spec"), file, lines)
                agents.append(each.model_copy(update={"spec": spec}))
            return cast(S, frozen.model_copy(update={"agents": agents}))
        return frozen

    def is_content(self, file: Path) -> bool:
        """Says whether another file names this one, or a folder around it, as its content."""
        if not self._named_by:
            return False
        real = _real(file)
        return any(self._named_by.get(at, set()) - {real} for at in (real, *real.parents))

    def _with_references(self, section: S, file: Path | None, lines: Lines | None = None) -> S:
        """Freezes all but datasets, whose rows need the rest of their spec."""
        problems = []
        lists: defaultdict[Location, list[_Frozen]] = defaultdict(list)

        def read(field: PathField) -> str:
            if is_reference(path := field.value) or field.content.rows:
                return path
            at = _as_written(field.location, lines or {})
            try:
                frozen = self._freeze(field, file)
                if field.content.documents:
                    (shared := lists[field.location[:-1]]).append(frozen)
                    files, size = sum(s.files for s in shared), sum(s.size for s in shared)
                    if excess := field.content.excess(files, size):
                        raise _Refused(f"{excess}, with the folders before it.")
            except _Refused as error:
                problems.append(Problem.at(at, f"'{path}' {error}", lines))
                return path
            for note in frozen.notes:
                warning = Problem.at(at, f"'{path}' {note}", lines)
                self.warnings.append(str(replace(warning, file=str(file or ""))))
            return frozen.ref

        frozen = with_paths(section, read)
        if problems:
            raise SpecError(problems)
        return frozen

    def _with_rows(self, spec: Spec, at: Location, file: Path | None, lines: Lines | None) -> Spec:
        if not spec.datasets:
            return spec
        from greenroom.agents.spec.rows.reading import SavedFile, freeze_datasets

        def open_file(field: PathField) -> SavedFile:
            try:
                data = self.contents[self._freeze(field, file).ref]
            except _Refused as error:
                place = _as_written((*at, *field.location), lines or {})
                raise SpecError([Problem.at(place, f"'{field.value}' {error}", lines)]) from None
            path = file.parent / field.value if file else Path(field.value)
            real = (_real(file).parent if file else Path()) / field.value
            return SavedFile(
                os.path.normpath(path), data, partial(self._with_references, file=real)
            )

        return freeze_datasets(spec, open_file, self, self.warnings)

    def _freeze(self, field: PathField, file: Path | None) -> _Frozen:
        origin = _real(file) if file else _real(Path.cwd()) / "-"
        path = _real(origin.parent / field.value)
        self._named_by.setdefault(path, set()).add(origin)
        start = path if path in self._skill_folders else origin.parent
        if (key := (start, path, field.content)) not in self._read:
            try:
                reader = _DocumentReader if field.content.documents else _PathReader
                self._read[key] = reader(self, start, field.content).freeze(path)
            except OSError as error:
                raise _Refused(f"cannot be read: {error.filename}: {error.strerror}.") from None
        return self._read[key]


class _Refused(Exception):
    """Says why a path is not read, as the rest of a sentence that starts with the path."""


class _PathReader:
    """Reads one path that a file in the folder `start` names."""

    def __init__(self, store: LocalFiles, start: Path, content: Content) -> None:
        self._store = store
        self._start = start
        self._project = _project_of(start)
        self._content = content
        self._ignores: dict[Path, Ignores] = {}
        self._files = self._size = 0

    def freeze(self, path: Path) -> _Frozen:
        ref = self.read(path)
        return _Frozen(ref, self._files, self._size, list(self._notes(ref)))

    def _notes(self, ref: str) -> Iterator[str]:
        if self._content.folder and ref == _EMPTY_FOLDER:
            yield "holds no file but hidden and ignored ones."

    def read(self, path: Path) -> str:
        if not path.is_relative_to(self._project):
            raise _Refused(
                f"is {path}, which is outside the project {self._project}. Copy it there."
            )
        if not os.path.lexists(path):
            raise _Refused(f"does not exist: there is no {path}. {self._where_paths_start(path)}")
        if cause := self._left_out(path):
            raise _Refused(f"is never read, because {cause}. Rename it, or move it.")
        if not self._content.folder:
            if not stat.S_ISREG(path.stat().st_mode):
                raise _Refused("must be a file.")
            return self._add(self._within_limits([("", path)]))[""].ref
        files = self._within_limits(self._files_in(path))
        return self._store.add(write_manifest(self._add(files)))

    def _files_in(self, folder: Path) -> Iterator[tuple[str, Path]]:
        if not stat.S_ISDIR(folder.stat().st_mode):
            raise _Refused("must be a folder.")
        return self._walk(folder, "", (folder,))

    def _passed_over(self, name: str, path: Path) -> None:
        """Takes note of a hidden or ignored file or folder."""

    def _where_paths_start(self, missing: Path) -> str:
        rule = f"A path starts at the folder of the file that names it, {self._start}."
        meant = self._project / os.path.relpath(missing, self._start)
        if not os.path.exists(meant):
            return rule
        return f"{rule} Did you mean '{os.path.relpath(meant, self._start)}'?"

    def _walk(
        self, folder: Path, prefix: str, around: tuple[Path, ...]
    ) -> Iterator[tuple[str, Path]]:
        """Yields each file's name and real path. A link stands for what it leads to."""
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or path.name == RECORDINGS or self._is_ignored(path):
                self._passed_over(prefix + path.name, path)
                continue
            if not is_portable(name := prefix + path.name):
                raise _Refused(
                    f"holds {name[:200]!r}, whose name is too long, is not UTF-8, or has a "
                    "backslash or a control character. Rename it, or list it in .gitignore."
                )
            real = self._follow(path, name, around) if path.is_symlink() else path
            if real.is_dir():
                yield from self._walk(real, f"{name}/", (*around, real))
            elif real.is_file():
                yield name, real

    def _follow(self, link: Path, name: str, around: tuple[Path, ...]) -> Path:
        real = _real(link)
        if not real.is_relative_to(self._project):
            problem = f"is outside the project {self._project}"
        elif not os.path.exists(real):
            problem = "does not exist"
        elif any(folder.is_relative_to(real) for folder in around):
            problem = "holds the link itself"
        elif cause := self._left_out(real):
            problem = f"is never read, because {cause}"
        else:
            return real
        raise _Refused(
            f"holds {name}, a link to {real}, which {problem}. "
            "Remove the link, or list it in .gitignore."
        )

    def _left_out(self, path: Path) -> str | None:
        """Says what hides a path. The folders around the file that names it hide nothing."""
        for step in (path, *path.parents):
            if self._start.is_relative_to(step):
                break
            if step.name.startswith(".") and step.name != ".agents":
                return f"{step.name} is hidden"
            if self._is_ignored(step):
                return f"an ignore file lists {step.name}"
        return None

    def _is_ignored(self, path: Path) -> bool:
        folder, name = str(path.parent).rstrip("/") + "/", path.name + "/" * path.is_dir()
        return is_ignored(self._ignores_in(path.parent), folder, name)

    def _ignores_in(self, folder: Path) -> Ignores:
        if folder not in self._ignores:
            top = folder == self._project
            files = [folder / name for name in (*IGNORE_FILES, *[".git/info/exclude"] * top)]
            own = tuple(IgnoreFile(str(folder), f.read_bytes()) for f in files if f.is_file())
            self._ignores[folder] = own + (() if top else self._ignores_in(folder.parent))
        return self._ignores[folder]

    def _within_limits(self, files: Iterable[tuple[str, Path]]) -> dict[str, Path]:
        """Collects the files, and stops at the first limit, before any of them is read."""
        found, total = {}, 0
        for name, path in files:
            found[name] = path
            total += (size := path.stat().st_size)
            if excess := self._content.excess(len(found), total):
                advice = " List what is not needed in .gitignore." * self._content.folder
                raise _Refused(f"{excess}.{advice}")
            if size > MAX_FILE_BYTES:
                raise _Refused(f"holds {path.name}, over a file's {MAX_FILE_BYTES >> 20} MB.")
        self._files, self._size = len(found), total
        return found

    def _add(self, files: dict[str, Path]) -> dict[str, Member]:
        return {
            name: Member(self._store.add(path.read_bytes()), bool(path.stat().st_mode & 0o100))
            for name, path in files.items()
        }


class _DocumentReader(_PathReader):
    """Reads only text, markdown and HTML, and names the rest. One file is a folder of one."""

    def __init__(self, store: LocalFiles, start: Path, content: Content) -> None:
        super().__init__(store, start, content)
        self._not_read: defaultdict[str, list[str]] = defaultdict(list)  # by cause

    def _notes(self, ref: str) -> Iterator[str]:
        for cause, names in self._not_read.items():
            yield f"is read without {listed(names, _NAMED)}, {cause}."
        if ref == _EMPTY_FOLDER:
            yield "holds no document."

    def _files_in(self, folder: Path) -> Iterator[tuple[str, Path]]:
        alone, may_read = folder.is_file() and is_portable(folder.name), self._store.may_read
        for name, real in [(folder.name, folder)] if alone else super()._files_in(folder):
            if not markup_of(name):
                self._not_read[_NO_DOCUMENT].append(name)
            elif not may_read or may_read(folder if alone else folder / name, real):
                yield name, real

    def _passed_over(self, name: str, path: Path) -> None:
        if path.name != ".git" and (path.is_dir() or (path.suffix and markup_of(name))):
            self._not_read[_HIDDEN].append(name + "/" * path.is_dir())

    def _add(self, files: dict[str, Path]) -> dict[str, Member]:
        members = {}
        for name, path in files.items():
            if text_of(name, data := path.read_bytes()) is None:
                self._not_read[_NO_TEXT].append(name)
            else:
                members[name] = Member(self._store.add(data), executable=False)
        return members


def _as_written(location: Location, lines: Lines) -> Location:
    """Finds a field in its file, which may be a template, one agent or a bare spec."""
    spellings = (("document", *location), *(location[start:] for start in range(len(location))))
    return next((each for each in spellings if each in lines), location)


def _project_of(folder: Path) -> Path:
    """Finds the repository around a folder, or else its workspace, or else the current folder."""
    around = (folder, *folder.parents)
    candidates = [
        *(at for at in around if os.path.exists(at / ".git")),
        *(at.parent for at in around if at.name == ".agents"),
        *(at for at in around if at == _real(Path.cwd())),
    ]
    return candidates[0] if candidates else folder


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
