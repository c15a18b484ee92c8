"""Reads the files and folders that a spec names from this machine's disk, and hashes them."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from greenroom.agents.file_store import (
    MemoryFiles,
    is_reference,
)
from greenroom.agents.problems import Lines, Location, Problem, SpecError
from greenroom.agents.skill import Skill
from greenroom.agents.spec.closed_documents import ClosedDocuments, Document
from greenroom.agents.spec.entries import ApplyFile
from greenroom.agents.spec.path_reader import (
    DocumentReader,
    Frozen,
    MayRead,
    PathReader,
    Refused,
    project_of,
    real_path,
)
from greenroom.agents.spec.paths import Content, PathField, S, with_paths
from greenroom.agents.spec.schema import Spec


class LocalFiles(MemoryFiles):
    """Replaces the paths in specs by references, and keeps the content behind them."""

    def __init__(
        self,
        skills: Iterable[Skill] = (),
        *,
        may_read: MayRead | None = None,
        project: Path | None = None,
    ) -> None:
        """The folders of `skills` may be named even outside the project, as personal ones are.

        A document that fails `may_read` is never opened. Without `project`, each file is in the
        one that is found around it.
        """
        super().__init__()
        self._may_read = may_read
        self._project = project
        self.warnings: list[str] = []
        self.documents: dict[str, set[Document]] = {}  # by the reference of their folder
        self._skill_folders = {real_path(skill.folder) for skill in skills if skill.folder}
        self._read: dict[tuple[Path, Path, Content, ClosedDocuments], Frozen] = {}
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
        real = real_path(file)
        return any(self._named_by.get(at, set()) - {real} for at in (real, *real.parents))

    def _with_references(self, section: S, file: Path | None, lines: Lines | None = None) -> S:
        """Freezes all but datasets, whose rows need the rest of their spec."""
        problems = []
        lists: defaultdict[Location, list[Frozen]] = defaultdict(list)

        def read(field: PathField) -> str:
            if is_reference(path := field.value) or field.content.rows:
                return path
            at = _as_written(field.location, lines or {})
            try:
                frozen = self._freeze(field, file)
                if field.content.documents:
                    self.documents.setdefault(frozen.ref, set()).update(frozen.documents)
                    (shared := lists[field.location[:-1]]).append(frozen)
                    files, size = sum(s.files for s in shared), sum(s.size for s in shared)
                    if excess := field.content.excess(files, size):
                        raise Refused(f"{excess}, with the folders before it.")
            except Refused as error:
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
            except Refused as error:
                place = _as_written((*at, *field.location), lines or {})
                raise SpecError([Problem.at(place, f"'{field.value}' {error}", lines)]) from None
            path = file.parent / field.value if file else Path(field.value)
            real = (real_path(file).parent if file else Path()) / field.value
            return SavedFile(
                os.path.normpath(path), data, partial(self._with_references, file=real)
            )

        return freeze_datasets(spec, open_file, self, self.warnings)

    def _freeze(self, field: PathField, file: Path | None) -> Frozen:
        origin = real_path(file) if file else real_path(Path.cwd()) / "-"
        path = real_path(origin.parent / field.value)
        self._named_by.setdefault(path, set()).add(origin)
        start = path if path in self._skill_folders else origin.parent
        documents, closed = field.content.documents, ClosedDocuments()
        if documents and isinstance(field.holder, Spec):
            closed = ClosedDocuments.by([field.holder.scope], self._project or project_of(start))
        if (key := (start, path, field.content, closed)) not in self._read:
            given = self, start, self._project or project_of(start), field.content
            reader = (
                DocumentReader(*given, self._may_read, closed) if documents else PathReader(*given)
            )
            try:
                self._read[key] = reader.freeze(path)
            except OSError as error:
                raise Refused(f"cannot be read: {error.filename}: {error.strerror}.") from None
        return self._read[key]


def _as_written(location: Location, lines: Lines) -> Location:
    """Finds a field in its file, which may be a template, one agent or a bare spec."""
    spellings = (("document", *location), *(location[start:] for start in range(len(location))))
    return next((each for each in spellings if each in lines), location)
