"""The looks at files that permission checks take: links, wildcards, folders and git's aliases.

The checks are plain functions, so a look is a plain call. They are made through `Disk.run`,
which lets a sandbox answer them with its own files.
"""

import os
import subprocess
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import chain
from pathlib import Path
from typing import TypeVar

from greenroom.threads import end_if_stopped, in_thread

T = TypeVar("T")
_MOST_LINKS = 40  # as in Linux
_MOST_MATCHES = 5_000
_MOST_STEPS = 50_000
GIT_TIMEOUT_S = 5
CHECK_CPU_S = 20


class Disk:
    """Looks at this machine's files. A sandbox replaces `home`, `run` and the five after them."""

    @property
    def home(self) -> str:
        """What `~` stands for."""
        return os.path.expanduser("~")

    async def run(self, work: Callable[[], T], *, long: bool = False) -> T:
        """Calls a function that looks at this disk. One that may be `long` gets a thread."""
        return await in_thread(work, cpu_s=CHECK_CPU_S) if long else work()

    def link(self, path: str) -> str | None:
        """Returns where a link points, or None for anything else."""
        try:
            return os.readlink(path)
        except (OSError, ValueError):
            return None

    def exists(self, path: Path | str) -> bool:
        """Says whether something has this name. A broken link counts."""
        return os.path.lexists(path)

    def is_folder(self, path: Path | str) -> bool:
        """Says whether this is a folder, or a link to one."""
        return os.path.isdir(path)

    def entries(self, folder: Path | str) -> list[tuple[str, bool]]:
        """Lists a folder's names, each with whether it is a real folder. Empty if unreadable."""
        end_if_stopped()
        try:
            with os.scandir(folder) as found:
                return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in found]
        except (OSError, ValueError):
            return []

    def git_alias(self, name: str, folder: Path) -> str | None:
        """What an alias stands for in a folder: empty if there is none, None if git cannot say."""
        end_if_stopped()
        argv = alias_query(name, folder)
        try:
            done = subprocess.run(argv, input=b"", capture_output=True, timeout=GIT_TIMEOUT_S)
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return None
        return None if done.returncode else os.fsdecode(done.stdout).strip()

    def resolve(self, path: Path, *, in_proc: bool = False) -> Path:
        """Follows links. Those in /proc lead elsewhere in each process, so only on request."""
        end_if_stopped()
        done, todo, links = "/", list(reversed(path.parts)), 0
        while todo and (in_proc or done != "/proc") and links <= _MOST_LINKS:
            step = os.path.normpath(os.path.join(done, todo.pop().replace("//", "/")))
            if (target := self.link(step)) is None:
                done = step
            else:
                todo += reversed(Path(target).parts)
                links += 1
        return Path(done, *reversed(todo))

    def spellings(self, path: Path) -> Iterator[Path]:
        """Returns a path as it is written and as it resolves. A denial binds both."""
        yield (written := Path(os.path.normpath(path)))
        if (real := self.resolve(path, in_proc=True)) != written:
            yield real

    def checkout_of(self, folder: Path) -> Path:
        """Returns the top of the git checkout that holds a folder, or else the folder."""
        tops = chain([folder], folder.parents)
        return next((top for top in tops if self.exists(top / ".git")), folder)

    def matches(self, pattern: str, folder: Path) -> list[str] | None:
        """What bash expands a wildcard to in a folder, or None if that is too much to follow."""
        found: list[str] = []
        segments, todo = pattern.split("/"), [("", 0)]
        for _ in range(_MOST_STEPS):
            if len(found) > _MOST_MATCHES:
                break
            if not todo:
                return sorted(found)
            end_if_stopped()
            start, at = todo.pop()
            here, segment, last = os.path.join(folder, start), segments[at], at + 1 == len(segments)
            if has_magic(segment):
                names = [
                    name
                    for name, _ in self.entries(here)
                    if fnmatchcase(name, segment) and (segment[0] == "." or name[0] != ".")
                ]
            else:
                names = [segment] if not last or self.exists(here + segment) else []
            if last:
                found += [start + name for name in names]
            else:
                todo += [(f"{start}{name}/", at + 1) for name in names]
        return None


def alias_query(name: str, folder: Path) -> list[str]:
    return ["git", "-C", str(folder), "config", "--default=", "--get", f"alias.{name}"]


HOST_DISK = Disk()
