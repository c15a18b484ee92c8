"""Lets a sandbox commit to a repository, yet not choose what git on the host will run.

Whatever names a program (config, hooks, the files that point git at other ones) is mounted
read-only. What mounts cannot prevent, `git_sweep` undoes.
"""

import asyncio
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from greenroom.sandbox.git import GitError, git
from greenroom.sandbox.git_sweep import Sweep
from greenroom.sandbox.guest import disk
from greenroom.sandbox.plan import Mount

# Only what exists can be mounted, so these stand in while a sandbox is open. Git takes the first
# to mean what its absence means. The second keeps git from removing an empty `worktrees`.
_PLACEHOLDERS = {"commondir": b".\n", "worktrees/greenroom-sandbox/locked": b"Greenroom\n"}


@dataclass(frozen=True, slots=True)
class Repository:
    top: Path
    git_dir: Path
    common_dir: Path  # differs from `git_dir` in a linked worktree
    settings: list[tuple[Path, str, str]]  # the file, the key and the value

    @classmethod
    async def at(cls, root: Path) -> Self | None:
        places = ("--show-toplevel", "--git-dir", "--git-common-dir")
        try:
            found = await git(root, "rev-parse", "--path-format=absolute", *places)
            top, git_dir, common = (Path(os.fsdecode(p)).resolve() for p in found.splitlines())
            listed = os.fsdecode(await git(top, "config", "--list", "--show-origin", "-z"))
        except (GitError, ValueError):
            return None
        parts = listed.split("\0")
        settings = [
            (top / origin.removeprefix("file:"), *entry.partition("\n")[::2])
            for origin, entry in zip(parts[::2], parts[1::2], strict=False)
            if origin.startswith("file:")
        ]
        return None if Path.home().is_relative_to(top) else cls(top, git_dir, common, settings)

    def sensitive(self) -> Iterator[tuple[Path, bool]]:
        """Yields each path to protect, with whether it is a folder. Missing ones must be made."""
        common = self.common_dir
        yield from ((common / name, True) for name in ("info", "worktrees"))
        yield common / "config", False
        for folder in {common, self.git_dir}:
            yield folder / "commondir", False
            yield folder / "modules", True
            if any(key == "extensions.worktreeconfig" for _, key, _ in self.settings):
                yield folder / "config.worktree", False
        if self.git_dir != common:
            yield self.git_dir / "gitdir", False
        if (self.top / ".git").is_file():
            yield self.top / ".git", False
        hooks = [common / "hooks"]
        for file, key, value in self.settings:
            if key == "core.hookspath":
                folder = self.top / os.path.expanduser(value)
                hooks.append(folder.parent if folder.name == "_" else folder)  # Husky's layout
            elif key.startswith("include") and key.endswith(".path"):
                yield file.parent / os.path.expanduser(value), False
        for folder in hooks:
            yield folder, True
            if folder.is_dir():  # not by `glob`, which takes what it cannot list for empty
                yield from ((hook, False) for hook in folder.iterdir() if hook.is_symlink())


class GitGuard:
    def __init__(self, root: Path, repository: Repository | None) -> None:
        self.repository = repository
        self._held = ExitStack()
        git_dirs = [repository.common_dir, repository.git_dir] if repository else []
        try:
            if repository:
                self._hold_placeholders(repository.common_dir)
            self.sweep = Sweep(root, git_dirs)
            writable = {root, *git_dirs}
            pinned = set(self.sweep.nested)
            for path, is_folder in repository.sensitive() if repository else ():
                if any((real := path.resolve()).is_relative_to(area) for area in writable):
                    _make(real, is_folder)
                    pinned.add(real)
            self._pins = {path: self._identity(path) for path in pinned - writable}
        except BaseException:
            self._held.close()
            raise
        mounts = {repository.top: False} if repository else {}
        mounts |= dict.fromkeys(writable, True)
        for path in pinned.difference(self.sweep.nested):
            # A folder that is a mount point cannot be renamed to make room for another.
            for parent in path.parents:
                if _nearest(parent, writable | pinned) in writable:
                    mounts[parent] = True
        mounts |= dict.fromkeys(self._pins, False)
        self.mounts = [Mount(path, writable=mounts[path]) for path in sorted(mounts)]

    @classmethod
    async def open(cls, root: Path) -> Self:
        return await asyncio.to_thread(cls, root, await Repository.at(root))

    def intact(self) -> bool:
        """Whether every mount holds. One falls away when the host replaces its file."""
        try:
            return all(os.path.samestat(path.lstat(), pin) for path, pin in self._pins.items())
        except OSError:
            return False

    def close(self) -> None:
        self._held.close()

    def _identity(self, path: Path) -> os.stat_result:
        """Returns a path's status, and holds it open so that no later file gets its inode."""
        # With O_PATH it need not be readable, as another account's nested repository is not.
        handle = os.open(path, getattr(os, "O_PATH", os.O_RDONLY | os.O_NONBLOCK))
        self._held.callback(os.close, handle)
        return os.fstat(handle)

    def _hold_placeholders(self, common_dir: Path) -> None:
        lock = os.open(common_dir, os.O_RDONLY)
        self._held.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_SH)
        self._held.callback(_remove_placeholders, common_dir, lock)
        for name, content in _PLACEHOLDERS.items():
            if not (common_dir / name).exists():
                disk.write(str(common_dir / name), content)


def _remove_placeholders(common_dir: Path, lock: int) -> None:
    with suppress(OSError):  # another sandbox still needs them
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for name in _PLACEHOLDERS:
            (common_dir / name).unlink(missing_ok=True)
        for folder in ("worktrees/greenroom-sandbox", "worktrees", "modules"):
            with suppress(OSError):  # not empty
                (common_dir / folder).rmdir()


def _make(path: Path, is_folder: bool) -> None:
    if not path.exists():
        (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if not is_folder:
            path.touch()


def _nearest(path: Path, among: set[Path]) -> Path | None:
    return next((each for each in (path, *path.parents) if each in among), None)
