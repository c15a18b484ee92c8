"""Runs inside a sandbox, on its Python, to survey the workspace or to put files back.

The worker never opens the workspace's folder itself, so no link there can lead it to its own
files. This program keeps nothing between runs, and uses the standard library alone.

A file's state is `[mode, digest, stamp, staged]`. The stamp changes whenever the file may have,
and `staged` is what the repository's index holds for it, or `UNTRACKED`.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import time
import zlib

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

CACHES = ("__pycache__/", "*.pyc", ".pytest_cache/", "node_modules/")
UNTRACKED = "-"  # for a file from the start that git has since been told to ignore
_TICK_NS = 20_000_000  # A file's times move in steps that are shorter than this.


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _git(*args: str, **options: Any) -> list[str] | None:
    command = ["git", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", *args]
    done = subprocess.run(command, capture_output=True, **options)
    return None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]


class Survey:
    """Finds the state of all that is not ignored, the files of each `.git` included."""

    def __init__(self, start: dict[str, Any], known: dict[str, Any], in_repository: bool) -> None:
        self.found: dict[str, Any] = {}
        self.closed: list[str] = []  # what cannot be read
        self._start, self._known, self._in_repository = start, known, in_repository
        self._staged: dict[str, str] = {}
        self._indexes: dict[str, str] = {}
        self._trusted = False  # whether the top repository itself said what is ignored
        self._began = time.time_ns()

    def walk(self) -> None:
        waiting: list[tuple[str, set[str] | None]] = [("", set())]
        while waiting:
            prefix, ignored = waiting.pop()  # None inside an ignored folder
            try:
                names = os.listdir(prefix or ".")
            except OSError as error:
                self._passed_over(prefix[:-1], error)
                continue
            in_git = "/.git/" in f"/{prefix}"
            if not prefix or (".git" in names and not in_git and ignored is not None):
                ignored = self._ignored(prefix)
            for name in names:
                path = prefix + name
                hidden = ignored is None or path in ignored
                if hidden and path not in self._start:
                    continue
                if in_git and (name.endswith(".lock") or name.startswith("tmp_")):
                    continue  # Put back, a lock would stop git for good.
                if hidden and self._trusted:
                    self._staged[path] = UNTRACKED
                try:
                    if self._look(path, in_git):
                        waiting.append((f"{path}/", None if hidden else ignored))
                except OSError as error:
                    self._passed_over(path, error)

    def _passed_over(self, path: str, error: OSError) -> None:
        if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
            self.closed.append(path)

    def _ignored(self, prefix: str) -> set[str]:
        """Asks the repository at `prefix`, or an empty one if git cannot read it."""
        listing = ["--work-tree=.", "ls-files", "-zoi", "--directory", "--exclude-standard"]
        listing += [f"--exclude={pattern}" for pattern in CACHES]
        folder, names = prefix or ".", None
        staged = _git("--git-dir=.git", "ls-files", "-z", "--stage", cwd=folder)
        if staged is not None:
            self._indexes[f"{prefix}.git/index"] = digest_of(os.fsencode("\0".join(staged)))
        if staged is not None and self._in_repository:
            for line in staged:
                self._staged[prefix + line.partition("\t")[2]] = line[7:15]
            names = _git("--git-dir=.git", *listing, cwd=folder)
            self._trusted |= not prefix and names is not None
        if names is None:
            import tempfile

            with tempfile.TemporaryDirectory(dir="/dev/shm") as empty:
                _git("init", "--quiet", "--bare", "--template=", empty)
                names = _git(f"--git-dir={empty}", *listing, cwd=folder)
        if names is None:
            raise OSError(0, "git cannot list its ignored files", folder)
        return {prefix + name.rstrip("/") for name in names}

    def _look(self, path: str, in_git: bool) -> bool:
        """Records a file, a link or a folder, and says whether it is a folder."""
        status = os.lstat(path)
        mode, staged = status.st_mode & ~0o7000, self._staged.get(path, "")
        if stat.S_ISDIR(mode):
            self.found[path] = [mode, "", "", ""]
        elif stat.S_ISLNK(mode):
            self.found[path] = [mode, os.readlink(path), "", staged]
        elif stat.S_ISREG(mode):
            stamp = f"{status.st_size}:{status.st_ctime_ns}"
            known = self._known.get(path) or self._start.get(path)
            if in_git and "/objects/pack/pack-start." in path:
                digest = "start"
            elif path in self._indexes:  # `git status` rewrites it with nothing staged
                digest = f"index:{self._indexes[path]}"
            elif known and known[2] == stamp and not known[1].startswith("index:"):
                digest = known[1]
            else:
                digest = _hash(path)
            tick = _TICK_NS if status.st_ctime_ns % 10**9 else 2 * 10**9
            if status.st_ctime_ns > self._began - tick:  # It could change again at the same time.
                stamp += "?"
            self.found[path] = [mode, digest, stamp, staged]
        return stat.S_ISDIR(mode)


def _hash(path: str) -> str:
    digest = hashlib.sha256()
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()[:24]


def _survey(request: dict[str, Any], packed: bytes) -> Any:
    """Returns the workspace's whole state, or how it differs from the state in `packed`."""
    start = json.loads(zlib.decompress(packed))
    if request["whole"]:
        time.sleep(_TICK_NS / 1e9)
    survey = Survey(start, request["known"], request["in_repository"])
    survey.walk()
    found = survey.found
    if request["whole"]:
        return found
    changed, touched = dict.fromkeys(start.keys() - found.keys()), {}
    for path, now in found.items():
        before = start.get(path)
        # What the set-up wrote becomes the agent's own once the agent stages it.
        if not before or before[:2] != now[:2] or (now[3] and now[3] != before[3]):
            changed[path] = now
        elif before[2] != now[2]:
            touched[path] = now
    return {"changed": changed, "touched": touched, "closed": survey.closed}


def _restore(steps: list[Any], contents: bytes) -> None:
    at = 0
    for action, path, value in steps:
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if action == "mode":
            os.chmod(path, value)
            continue
        if action != "append" and not (action == "folder" and is_folder):
            if is_folder:
                shutil.rmtree(path)
            elif os.path.lexists(path):
                os.unlink(path)
        if action == "remove":
            continue
        os.makedirs(path if action == "folder" else os.path.dirname(path) or ".", exist_ok=True)
        if action == "link":
            os.symlink(value, path)
        elif action != "folder":
            with open(path, "ab") as file:
                file.write(contents[at : at + value])
            at += value


def main() -> None:
    request, rest = json.loads(sys.stdin.buffer.readline()), sys.stdin.buffer.read()
    try:
        if "steps" in request:
            _restore(request["steps"], rest)
            answer = b"+"
        else:
            answer = b"+" + zlib.compress(json.dumps(_survey(request, rest)).encode(), 1)
    except OSError as error:
        answer = os.fsencode(f"-{error.filename}: {error.strerror}")
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main()
