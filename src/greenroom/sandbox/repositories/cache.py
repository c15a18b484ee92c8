"""The clones that a worker keeps, so that a job fetches only what is new.

    format-1/kept/KEY/objects/pack/   what one credential has fetched from one address
    format-1/kept/KEY/tips/           a file named after each commit that was fetched lately
    format-1/work/NAME/               one job's own folder, for as long as it runs

A job fetches into its own folder, and moves a pack over once git has found it whole. So a crash
spoils nothing, and jobs do not wait for each other. Whoever uses a folder holds a shared lock on
it, and nobody removes a folder without the exclusive one.
"""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from greenroom.locks import new_locked_folder, try_lock
from greenroom.sandbox.repositories.host_git import GitFailed, GitFolder, TooMuchOutput
from greenroom.sandbox.repositories.remote import BRIEF_PATIENCE_S, Access, GitRemote, reach
from greenroom.sandbox.repositories.urls import RepositoryError, RepoUrl, check_ref

FORMAT = 1
MAX_FETCH_BYTES = 4 << 30
MAX_CACHE_BYTES = 20 << 30
MAX_AGE_DAYS = 14
_MAX_READ_BYTES = 8 << 20
_TIDY_EVERY_S = 600
_MAX_PACKS = 30
_MAX_TIPS = 16
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-maintenance")
# Git does not ask the server about a commit that it has. A pattern makes it ask, and so sign in.
_ASK_ANYWAY = "+refs/greenroom-none/*:refs/none/*"
_ALL_BRANCHES = "+refs/heads/*:refs/branches/*"
_MISSING = re.compile(r"couldn't find remote ref|not our ref|unadvertised object")
_DAMAGED = re.compile(r"bad object|corrupt|does not match index|index file|inflate|packfile")
_DEFAULT_BRANCH = re.compile(r"(?:HEAD symref-target:|symref=HEAD:)(refs/heads/\S+)")


@dataclass(frozen=True, slots=True)
class Revision:
    commit: str
    ref: str = ""  # the full name that led to it, if any


class CloneCache:
    """Keeps clones in a folder, which several processes may share."""

    def __init__(self, folder: Path) -> None:
        self._top = folder.absolute()
        self.kept = self._top / f"format-{FORMAT}" / "kept"
        self._work = self._top / f"format-{FORMAT}" / "work"
        self._tidied: float | None = None
        self._git_checked = False

    def scratch(self, holding: ExitStack) -> Path:
        """Makes a private folder, which lasts until `holding` closes or this process dies."""
        try:
            self._top.mkdir(mode=0o700, parents=True, exist_ok=True)
            for parent in (self._work.parent, self._work, self.kept):
                parent.mkdir(mode=0o700, exist_ok=True)
            folder = new_locked_folder(self._work, fcntl.LOCK_SH, holding)
        except OSError as error:
            raise RepositoryError(f"Cannot write to {self._top}: {error.strerror}.") from None
        holding.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    async def entry(self, remote: GitRemote, holding: ExitStack) -> Path:
        """Returns the folder of an address and a credential, which no other credential shares."""
        key = hashlib.sha256(f"{remote.url} {remote.login}".encode()).hexdigest()[:32]
        folder = self.kept / key
        while True:
            folder.mkdir(exist_ok=True)
            if try_lock(folder, fcntl.LOCK_SH, holding):
                break
            await asyncio.sleep(0.02)
        for name in ("objects/pack", "tips"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        return folder

    async def require_git(self, git: GitFolder) -> None:
        """Refuses a git that is too old.

        An older git would pass over the setting that ties it to the checked address.
        """
        if not self._git_checked:
            said = await git.text("version")
            if [int(part) for part in re.findall(r"\d+", said)[:2]] < [2, 38]:
                raise RepositoryError(f"The worker has {said}. Install git 2.38 or later.")
            self._git_checked = True

    async def tidy(self) -> None:
        """Now and then, removes what dead jobs left, and what is old or over the size limit."""
        if self._tidied is not None and time.monotonic() - self._tidied < _TIDY_EVERY_S:
            return
        self._tidied = time.monotonic()
        with suppress(OSError):  # Another process may be at it too.
            await asyncio.to_thread(self._evict)

    def _evict(self) -> None:
        for folder in self._work.iterdir():
            self.discard(folder)
        used = {folder: folder.stat().st_mtime for folder in self.kept.iterdir()}
        total = 0
        for folder in sorted(used, key=used.__getitem__, reverse=True):
            size = _size(folder.glob("objects/pack/*"))
            old = time.time() - used[folder] > MAX_AGE_DAYS * 86_400
            if not ((old or total + size > MAX_CACHE_BYTES) and self.discard(folder)):
                total += size

    def discard(self, folder: Path) -> bool:
        """Removes a folder unless it is in use. It is moved first, so that none is half there."""
        with ExitStack() as holding:
            if not try_lock(folder, fcntl.LOCK_EX, holding):
                return False
            shutil.rmtree(folder.rename(self._work / os.urandom(8).hex()), ignore_errors=True)
            return True


class Clone:
    """One job's view of a repository: a git directory of its own, over the cache's objects."""

    def __init__(self, cache: CloneCache, url: RepoUrl, access: Access, holding: ExitStack) -> None:
        self.cache, self.url, self.access, self.holding = cache, url, access, holding
        self.git = GitFolder(cache.scratch(holding) / "git")
        self.git.create()
        self._entries: list[Path] = []  # more than one only after a redirect
        self._using = holding.enter_context(ExitStack())

    async def fetch(
        self, *names: str, patience_s: float = BRIEF_PATIENCE_S
    ) -> list[Revision | None]:
        """Fetches branches, tags, full refs or commits. An empty name is the default branch.

        All are None if the server lacks any of them.
        """
        await self.cache.require_git(self.git)
        distinct = list(dict.fromkeys(map(check_ref, names)))
        get = partial(self._get, names=distinct)
        found = await reach(self.url, self.access, self.git, "fetch", get, patience_s)
        return [found.get(name) for name in names]

    async def read(self, commit: str, path: str) -> bytes | None:
        """Returns a file of a commit, following links inside it, or None if there is none."""
        if re.search(r"[\n\r\0]|^\.\.?/", path):
            return None
        try:
            output = await self.git.run(
                *("cat-file", "--batch", "--follow-symlinks"),
                stdin=os.fsencode(f"{commit}:{path}\n"),
                most=_MAX_READ_BYTES,
            )
        except TooMuchOutput:
            raise RepositoryError(f"{path} is over {_MAX_READ_BYTES >> 20} MiB.") from None
        head, _, content = output.partition(b"\n")
        return content[:-1] if re.fullmatch(rb"[0-9a-f]+ blob \d+", head) else None

    async def repack(self) -> None:
        """Joins the packs that many fetches leave. Git lets others read them meanwhile."""
        for entry in self._entries:
            with ExitStack() as holding, suppress(RepositoryError):
                many = len(list(entry.glob("objects/pack/*.idx"))) > _MAX_PACKS
                if many and try_lock(entry / "objects", fcntl.LOCK_EX, holding):
                    git = GitFolder(self.cache.scratch(holding) / "git")
                    git.create()
                    env = {"GIT_OBJECT_DIRECTORY": str(entry / "objects")}
                    await git.run("repack", "-dqn", "--geometric=2", "--window=0", env=env)

    async def _get(self, remote: GitRemote, names: list[str]) -> dict[str, Revision]:
        first = not self._entries
        try:
            return await self._get_through_cache(remote, names)
        except GitFailed as error:
            if not (first and _DAMAGED.search(error.said)):
                raise
        self._using.close()
        await asyncio.to_thread(self.cache.discard, self._entries.pop())
        shutil.rmtree(self.git.path)
        self.git.create()
        return await self._get_through_cache(remote, names)

    async def _get_through_cache(self, remote: GitRemote, names: list[str]) -> dict[str, Revision]:
        entry = await self.cache.entry(remote, self._using)
        if entry not in self._entries:
            self._entries.append(entry)
        with ExitStack() as first:
            # Of jobs that come to an empty entry together, one fetches it all, and the rest wait.
            while not _tips(entry) and not try_lock(entry / "tips", fcntl.LOCK_EX, first):
                await asyncio.sleep(0.05)
            known = "".join(f"{tip.name} refs/known/{tip.name}\n" for tip in _tips(entry))
            (self.git.path / "packed-refs").write_text(known)
            self.git.borrow(self._entries)
            before = set(self.git.path.glob("objects/pack/*"))
            found = await self._fetch(remote, names)
            # What a job has put here itself, in order to push it, stays out of the cache.
            if found and not before:
                self._keep(entry, found.values())
            return found

    async def _fetch(self, remote: GitRemote, names: list[str]) -> dict[str, Revision]:
        trace, env = self.git.path / "trace", {}
        if "" in names:  # The trace names the default branch, which spares a second request.
            env["GIT_TRACE_PACKET"] = str(trace)
        places = {name: f"refs/wanted/{number}" for number, name in enumerate(names)}
        while True:
            wanted = [f"+{name or 'HEAD'}:{to}" for name, to in places.items() if to != name]
            wanted.append(_ASK_ANYWAY if len(wanted) == len(names) else _ALL_BRANCHES)
            try:
                await remote.run(self.git, _FETCH, wanted, env=env, largest_file=MAX_FETCH_BYTES)
                break
            except GitFailed as error:
                self._require_room()
                if not _MISSING.search(error.said):
                    raise
                # A short id, or any id on an older server, has to be found among the branches.
                ids = [
                    name for name in names if _is_id(name) and name.lower() in error.said.lower()
                ]
                if not (ids := [name for name in ids if places[name] != name]):
                    return {}
                places |= {name: name for name in ids}
        asked = "".join(f"{place}^{{commit}}\n" for place in places.values())
        answers = await self.git.text(
            "cat-file", "--batch-check=%(objectname)", stdin=asked.encode()
        )
        commits = answers.splitlines()
        if not all(map(_is_id, commits)):
            return {}
        return {
            name: Revision(commit, self._full_name(name, trace))
            for name, commit in zip(names, commits, strict=True)
        }

    def _full_name(self, name: str, trace: Path) -> str:
        if not name:
            found = _DEFAULT_BRANCH.search(os.fsdecode(trace.read_bytes()))
            with suppress(RepositoryError):
                return check_ref(found[1]) if found else ""
            return ""
        fetched = os.fsdecode((self.git.path / "FETCH_HEAD").read_bytes())
        for kind, folder in (("branch", "refs/heads/"), ("tag", "refs/tags/")):
            if f"\t{kind} '{name}' of " in fetched:
                return folder + name
        return name if name.startswith("refs/") else ""

    def _require_room(self) -> None:
        if _size(self.git.path.glob("objects/pack/tmp_*")) >= MAX_FETCH_BYTES:
            raise RepositoryError(
                f"{self.url} is too large: its history is over {MAX_FETCH_BYTES >> 20:,} MiB."
            )

    def _keep(self, entry: Path, revisions: Iterable[Revision]) -> None:
        if any(self.git.path.glob("objects/??")):  # A server of plain files gives no pack.
            return
        # Git sees a pack once its index is there, and a tip promises all that leads to it.
        for suffix in ("pack", "idx"):
            for file in self.git.path.glob(f"objects/pack/pack-*.{suffix}"):
                file.replace(entry / "objects" / "pack" / file.name)
        for revision in revisions:
            (entry / "tips" / revision.commit).touch()
        for tip in _tips(entry)[_MAX_TIPS:]:
            tip.unlink(missing_ok=True)


def _is_id(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{7,40}", name))


def _tips(entry: Path) -> Sequence[Path]:
    """Lists them, newest first."""
    times = {}
    for tip in (entry / "tips").iterdir():
        with suppress(FileNotFoundError):
            times[tip] = tip.stat().st_mtime
    return sorted(times, key=times.__getitem__, reverse=True)


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)
