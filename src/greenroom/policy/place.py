"""Where an agent works, and what that makes of a path."""

import glob
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from greenroom import folders
from greenroom.policy.globs import PathGlob, path_globs

_PROTECTED = (".agents", ".git", ".mcp.json")
_MOST_LINKS = 40  # as in Linux


def resolve(path: Path) -> Path:
    """Follows links, but none under /proc: those lead elsewhere in the process that opens them."""
    done, todo, links = "/", list(reversed(path.parts)), 0
    while todo and done != "/proc" and links <= _MOST_LINKS:
        step = os.path.normpath(os.path.join(done, todo.pop().replace("//", "/")))
        try:
            target = os.readlink(step)
        except (OSError, ValueError):
            done = step
        else:
            todo += reversed(Path(target).parts)
            links += 1
    return Path(done, *reversed(todo))


def spellings(path: Path) -> set[Path]:
    """A denial binds a path both as it is written and as it resolves."""
    real = resolve(path)
    if real.parts[1:2] == ("proc",) and "\0" not in str(real):
        real = Path(os.path.realpath(real))
    return {Path(os.path.normpath(path)), real}


def checkout_of(folder: Path) -> Path:
    """The top of the git checkout that holds a folder, or else the folder."""
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), folder)


@dataclass(frozen=True)
class Place:
    root: Path  # the session's workspace; all of these are resolved
    worktree: Path | None = None  # what stands for `root` in an isolated agent's worktree
    plan_file: Path | None = None
    readable: tuple[Path, ...] = ()

    @property
    def home(self) -> Path:
        return self.worktree or self.root

    def is_plan_file(self, path: Path) -> bool:
        return resolve(path) == self.plan_file

    def is_readable(self, path: Path) -> bool:
        real = resolve(path)
        return real == self.plan_file or any(map(real.is_relative_to, (self.home, *self.readable)))

    def is_inside(self, path: Path) -> bool:
        return resolve(path).is_relative_to(self.home)

    def is_protected(self, path: Path) -> bool:
        """Whether an edit there could change what agents may do, or what git runs."""
        own = (folders.config_dir(), folders.state_dir())
        guarded = [
            *(PathGlob(self.home, ("**", name), any_case=True) for name in _PROTECTED),
            *(PathGlob(resolve(self.home / name), any_case=True) for name in _PROTECTED),
            *(
                PathGlob(folder, any_case=True)
                for folder in map(resolve, own)
                if not self.home.is_relative_to(folder)
            ),
        ]
        return any(each.covers(spelling) for each in guarded for spelling in spellings(path))

    def is_off_limits(self, path: Path) -> bool:
        """Whether this is an isolated agent, and the path is in the main checkout."""
        if self.worktree is None or self.is_inside(path):
            return False
        return any(map(PathGlob(self._checkouts[0], any_case=True).covers, spellings(path)))

    def globs(self, pattern: str, *, denial: bool) -> list[PathGlob]:
        """A rule's paths in the main checkout, and the same paths in the worktree."""
        found = list(dict.fromkeys(path_globs(pattern, self.root, denial=denial)))
        if self.worktree is None:
            return found
        main, own = self._checkouts
        return found + [PathGlob(own, rest, denial) for each in found for rest in each.below(main)]

    def globs_in_other_worktrees(self, pattern: str) -> list[PathGlob]:
        """A denied file stays denied in the copy that another agent works on."""
        worktrees = resolve(folders.state_dir() / "worktrees")
        return [
            PathGlob(worktrees, ("*", "**", *rest), any_case=True)
            for each in path_globs(pattern, self.root, denial=True)
            for rest in each.below(self.root)
        ]

    def show(self, path: Path) -> str:
        inside = path.is_relative_to(self.home)
        return str(path.relative_to(self.home) if inside else path)

    def pattern_for(self, path: Path) -> str:
        """The pattern that matches one path in the workspace."""
        return "./" + glob.escape(self.show(resolve(path))).replace("{", "[{]")

    @cached_property
    def _checkouts(self) -> tuple[Path, Path]:
        main = checkout_of(self.root)
        inner = self.root.relative_to(main).parts
        if inner and self.home.parts[-len(inner) :] == inner:
            return main, self.home.parents[len(inner) - 1]
        return self.root, self.home
