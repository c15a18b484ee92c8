"""A workspace as it was at a git ref, for `greenroom test --against REF`."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from greenroom.agents.spec.local_files import LocalFiles
from greenroom.errors import ConfigError, GreenroomError
from greenroom.local.loading.commit_files import CommitFiles
from greenroom.local.loading.sources import git_top
from greenroom.local.project import Project, load_project
from greenroom.local.testing.targets import Targets
from greenroom.sandbox.git import git


class PastWorkspace:
    """Holds a commit's files in a temporary folder. The repository itself is only read."""

    def __init__(self, ref: str, top: Path, commit: str) -> None:
        self._ref, self._top, self._commit = ref, top, commit
        scratch = Path(os.path.realpath(tempfile.mkdtemp(prefix="greenroom-ref-")))
        self._copy = scratch / "files"
        self.close = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)

    @classmethod
    async def at(cls, ref: str, root: Path) -> "PastWorkspace | None":
        """Checks the commit out, or returns None if `ref` names none."""
        try:
            commit = (await CommitFiles.at(top := git_top(root), ref)).commit
        except ConfigError:
            return None
        past = cls(ref, top, commit)
        index = {"GIT_INDEX_FILE": str(past._copy.with_name("index"))}
        await git(top, "read-tree", "--no-sparse-checkout", commit, env=index)
        await git(top, "checkout-index", "--all", f"--prefix={past._copy}/", env=index)
        (past._copy / ".git").mkdir(parents=True)  # which marks where the project ends
        return past

    async def targets(
        self, words: Sequence[str], now: Targets, project: Project, files: LocalFiles
    ) -> Targets:
        """Finds the agents of `now` as they were. Connections and trust are today's."""
        trusted = project.trusts_all
        with suppress(ConfigError):
            at_ref = await load_project(project.root, config_from=self._commit)
            trusted = trusted or not at_ref.untrusted
        (root := self._then(project.root)).mkdir(parents=True, exist_ok=True)
        with self.explaining():
            then = await load_project(root, trust=trusted)
            then = replace(then, settings=project.settings, trusts_all=project.trusts_all)
            own = [Path(word) for word in words if now.is_path(word)] + [*map(now.file, now.slugs)]
            paths = [str(path) for path in dict.fromkeys(map(self._then, own)) if path.exists()]
            if not paths:
                raise ConfigError(f"there is no {own[0].name} to compare with.")
            found = Targets(paths, then, files)
        found.warnings = [self._as_typed(text) for text in (*then.left_off, *found.warnings)]
        return found

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Says of an error that it is in the commit, and not in the working tree."""
        try:
            yield
        except GreenroomError as error:
            raise ConfigError(self._as_typed(str(error))) from None

    def _as_typed(self, text: str) -> str:
        return f"At {self._ref}: {text.replace(f'{self._copy}/', '')}"

    def _then(self, path: Path) -> Path:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._top):
            raise ConfigError(f"{path} is outside the repository {self._top}.")
        return self._copy / real.relative_to(self._top)
