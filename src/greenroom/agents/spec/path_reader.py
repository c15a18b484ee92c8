"""Reads one path that a spec names: within the project, less hidden and ignored files."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from greenroom.agents.documents import markup_of, text_of
from greenroom.agents.file_store import (
    MAX_FILE_BYTES,
    Member,
    MemoryFiles,
    is_portable,
    reference_to,
    write_manifest,
)
from greenroom.agents.problems import listed
from greenroom.agents.spec.closed_documents import ClosedDocuments, Document
from greenroom.agents.spec.paths import Content
from greenroom.folders import RECORDINGS
from greenroom.sandbox.ignores import IGNORE_FILES, IgnoreFile, Ignores, is_ignored

_EMPTY_FOLDER = reference_to(write_manifest({}))
_NAMED = 10  # of the files that are left out for one cause
_HIDDEN = "as hidden or ignored"
_NO_DOCUMENT = "as only text, markdown and HTML are read. Convert each, or list it in .ignore"
_CLOSED = "as the agent's own rule on Read covers each"
_NO_TEXT = "as the content is not UTF-8 or UTF-16 text. Save each as UTF-8"

MayRead = Callable[[Document], bool]


class Frozen(NamedTuple):
    """What a path led to."""

    ref: str
    files: int
    size: int
    notes: list[str]  # of what was left out, each as the rest of a sentence about the path
    documents: Sequence[Document] = ()


class Refused(Exception):
    """Says why a path is not read, as the rest of a sentence that starts with the path."""


class PathReader:
    """Reads one path that a file in the folder `start` names."""

    def __init__(self, store: MemoryFiles, start: Path, project: Path, content: Content) -> None:
        self._store = store
        self._start = start
        self._project = project
        self._content = content
        self._ignores: dict[Path, Ignores] = {}
        self._files = self._size = 0

    def freeze(self, path: Path) -> Frozen:
        ref = self.read(path)
        return Frozen(ref, self._files, self._size, list(self._notes(ref)))

    def _notes(self, ref: str) -> Iterator[str]:
        if self._content.folder and ref == _EMPTY_FOLDER:
            yield "holds no file but hidden and ignored ones."

    def read(self, path: Path) -> str:
        if not path.is_relative_to(self._project):
            raise Refused(
                f"is {path}, which is outside the project {self._project}. Copy it there."
            )
        if not os.path.lexists(path):
            raise Refused(f"does not exist: there is no {path}. {self._where_paths_start(path)}")
        if cause := self._left_out(path):
            raise Refused(f"is never read, because {cause}. Rename it, or move it.")
        if not self._content.folder:
            if not stat.S_ISREG(path.stat().st_mode):
                raise Refused("must be a file.")
            return self._add(self._within_limits([("", path)]))[""].ref
        files = self._within_limits(self._files_in(path))
        return self._store.add(write_manifest(self._add(files)))

    def _files_in(self, folder: Path) -> Iterator[tuple[str, Path]]:
        if not stat.S_ISDIR(folder.stat().st_mode):
            raise Refused("must be a folder.")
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
                raise Refused(
                    f"holds {name[:200]!r}, whose name is too long, is not UTF-8, or has a "
                    "backslash or a control character. Rename it, or list it in .gitignore."
                )
            real = self._follow(path, name, around) if path.is_symlink() else path
            if real.is_dir():
                yield from self._walk(real, f"{name}/", (*around, real))
            elif real.is_file():
                yield name, real

    def _follow(self, link: Path, name: str, around: tuple[Path, ...]) -> Path:
        real = real_path(link)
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
        raise Refused(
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
                raise Refused(f"{excess}.{advice}")
            if size > MAX_FILE_BYTES:
                raise Refused(f"holds {path.name}, over a file's {MAX_FILE_BYTES >> 20} MB.")
        self._files, self._size = len(found), total
        return found

    def _add(self, files: dict[str, Path]) -> dict[str, Member]:
        return {
            name: Member(self._store.add(path.read_bytes()), bool(path.stat().st_mode & 0o100))
            for name, path in files.items()
        }


class DocumentReader(PathReader):
    """Reads only text, markdown and HTML, and names the rest. One file is a folder of one."""

    def __init__(
        self,
        store: MemoryFiles,
        start: Path,
        project: Path,
        content: Content,
        may_read: MayRead | None,
        closed: ClosedDocuments,
    ) -> None:
        super().__init__(store, start, project, content)
        self._may_read = may_read
        self._closed = closed
        self._documents: dict[str, Document] = {}
        self._not_read: defaultdict[str, list[str]] = defaultdict(list)  # by cause

    def freeze(self, path: Path) -> Frozen:
        return super().freeze(path)._replace(documents=[*self._documents.values()])

    def _notes(self, ref: str) -> Iterator[str]:
        for cause, names in self._not_read.items():
            yield f"is read without {listed(names, _NAMED)}, {cause}."
        if ref == _EMPTY_FOLDER:
            yield "holds no document."

    def _files_in(self, folder: Path) -> Iterator[tuple[str, Path]]:
        alone, may_read = folder.is_file() and is_portable(folder.name), self._may_read
        for name, real in [(folder.name, folder)] if alone else super()._files_in(folder):
            document = Document(name, folder if alone else folder / name, real)
            if not markup_of(name):
                self._not_read[_NO_DOCUMENT].append(name)
            elif self._closed.covers(document):
                self._not_read[_CLOSED].append(name)
            elif not may_read or may_read(document):
                self._documents[name] = document
                yield name, real

    def _passed_over(self, name: str, path: Path) -> None:
        if path.name not in (".git", RECORDINGS) and (
            path.is_dir() or (path.suffix and markup_of(name))
        ):
            self._not_read[_HIDDEN].append(name + "/" * path.is_dir())

    def _add(self, files: dict[str, Path]) -> dict[str, Member]:
        members = {}
        for name, path in files.items():
            if text_of(name, data := path.read_bytes()) is None:
                self._not_read[_NO_TEXT].append(name)
                del self._documents[name]
            else:
                members[name] = Member(self._store.add(data), executable=False)
        return members


def project_of(folder: Path) -> Path:
    """Finds the repository around a folder, or else its workspace, or else the current folder."""
    around = (folder, *folder.parents)
    candidates = [
        *(at for at in around if os.path.exists(at / ".git")),
        *(at.parent for at in around if at.name == ".agents"),
        *(at for at in around if at == real_path(Path.cwd())),
    ]
    return candidates[0] if candidates else folder


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))
