"""Fills an empty folder with a commit, its history and its submodules."""

import asyncio
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin

from greenroom.errors import GreenroomError
from greenroom.sandbox.repositories.cache import Clone, Revision
from greenroom.sandbox.repositories.host_git import GitFailed, GitFolder, TooMuchOutput
from greenroom.sandbox.repositories.inside import CACHES
from greenroom.sandbox.repositories.urls import RepositoryError, RepoUrl, is_listed

MAX_FILES = 250_000  # with folders, and with those of submodules
MAX_BYTES = 4 << 30
MAX_SUBMODULES = 100
_ATTRIBUTES_BYTES = 4 << 20
_MOST_LEFT_OUT = 1000
GITLINK = "160000"
_SSH = re.compile(r"ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/(.+)|[^@/:]+@([^:/]+):/?(.+)")


@dataclass
class Source:
    """A commit that a workspace holds, with the submodules inside it."""

    clone: Clone
    head: Revision
    base: Revision | None = None
    path: str = ""  # in the workspace. A submodule's ends with a slash.
    submodules: list["Source"] = field(default_factory=list)

    def walk(self) -> Iterator["Source"]:
        yield self
        for each in self.submodules:
            yield from each.walk()


class Explorer:
    """Fetches a commit's submodules, and refuses a whole that is too large."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._files = self._bytes = self._submodules = self._left_out = 0

    async def explore(self, source: Source) -> None:
        links, attributes = await self._measure(source)
        if attributes:
            asked = "".join(f"{blob}\n" for blob in attributes).encode()
            texts = await source.clone.git.run("cat-file", "--batch", stdin=asked)
            if re.search(rb"(?m)^[^#\n]*\sfilter=lfs\b", texts[:_ATTRIBUTES_BYTES]):
                self._note(
                    f"{source.clone.url} uses Git LFS. Those files are only pointers in the "
                    "workspace, without their contents."
                )
        urls = await submodule_urls(source.clone.git, source.head.commit) if links else {}
        for path, commit in links.items():
            try:
                inner = await self._fetch(source, path, urls.get(path, ""), commit)
            except GreenroomError as error:
                self._note(f"The submodule {source.path}{path} is left out. {error}")
                self._left_out += 1
                if self._left_out >= _MOST_LEFT_OUT:
                    self._note(f"{source.clone.url} has too many submodules to try the rest.")
                    return
            else:
                source.submodules.append(inner)
                await self.explore(inner)

    async def _measure(self, source: Source) -> tuple[dict[str, str], list[str]]:
        """Returns the submodules' commits by path, and the ids of the attributes files."""
        too_large = RepositoryError(
            f"{source.clone.url} is too large: a workspace may start with {MAX_FILES:,} files "
            f"and folders, of {MAX_BYTES >> 20:,} MiB in all."
        )
        try:
            listing = await source.clone.git.run("ls-tree", "-rtlz", source.head.commit)
        except TooMuchOutput:
            raise too_large from None
        self._files += listing.count(b"\0")
        if self._files > MAX_FILES:
            raise too_large
        links, attributes, size = await asyncio.to_thread(_read_listing, listing)
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise too_large
        return links, attributes

    async def _fetch(self, outer: Source, path: str, written: str, commit: str) -> Source:
        clone = outer.clone
        if not written:
            raise RepositoryError("It has no address in .gitmodules.")
        if written.startswith(("./", "../")):
            written = urljoin(f"{clone.url}/", written)
        elif found := _SSH.fullmatch(written):  # Forges serve the same path over HTTPS.
            written = "https://{}/{}".format(*filter(None, found.groups()))
        if not is_listed(written, clone.access.repos):
            raise RepositoryError(f"{written} is not among the agent's sandbox.repos.")
        self._submodules += 1
        if self._submodules > MAX_SUBMODULES:
            raise RepositoryError(f"A workspace may have {MAX_SUBMODULES} submodules.")
        inner = Clone(clone.cache, RepoUrl.parse(written), clone.access, clone.holding)
        (head,) = await inner.fetch(commit)
        if head is None:
            raise RepositoryError(f"{inner.url} has no commit {commit}.")
        return Source(inner, head, path=f"{outer.path}{path}/")


def _read_listing(listing: bytes) -> tuple[dict[str, str], list[str], int]:
    links, attributes, total = {}, [], 0
    for entry in re.finditer(rb"(\d+) \w+ (\w+) +(\S+)\t([^\0]*)\0", listing):
        if entry[3].isdigit():
            total += int(entry[3])
            if entry[4].rpartition(b"/")[2] == b".gitattributes":
                attributes.append(entry[2].decode())
        elif entry[1].decode() == GITLINK:
            links[os.fsdecode(entry[4])] = entry[2].decode()
    return links, attributes, total


async def submodule_urls(git: GitFolder, commit: str) -> dict[str, str]:
    """Maps each path in a commit's .gitmodules to its address."""
    try:
        listed = await git.run("config", "-lz", "--no-includes", f"--blob={commit}:.gitmodules")
    except GitFailed:
        return {}
    values = dict(entry.partition("\n")[::2] for entry in os.fsdecode(listed).split("\0"))
    return {
        path.rstrip("/"): values.get(f"{key.removesuffix('.path')}.url", "")
        for key, path in values.items()
        if key.startswith("submodule.") and key.endswith(".path")
    }


async def check_out(source: Source, folder: Path) -> None:
    """Writes a repository that stands alone, and holds only what leads to its commits."""
    git = GitFolder(folder / ".git", folder)
    origin = f'[remote "origin"]\n\turl = {source.clone.url}\n'
    git.create(f"{origin}\tfetch = +refs/heads/*:refs/remotes/origin/*\n")
    # Or `git add -A` would sweep up what the project's authors ignore in their own settings.
    (git.path / "info" / "exclude").write_text("".join(f"{each}\n" for each in CACHES))
    revisions = list(filter(None, (source.base, source.head)))
    packs = git.path / "objects" / "pack"
    # A copy, since through a hard link the sandbox could write to the cache.
    git.borrow([source.clone.git.path])
    name = await git.text(
        *("pack-objects", "-q", "--revs", "--delta-base-offset", "--window=0", f"{packs}/new"),
        stdin="".join(f"{each.commit}\n" for each in revisions).encode(),
    )
    git.borrow([])
    # Under one name on every worker, and kept from `git gc`, it never has to be saved.
    for file in packs.glob(f"new-{name}.*"):
        file.rename(packs / f"pack-start{file.suffix}")
    (packs / "pack-start.keep").touch()

    refs = {each.ref: each.commit for each in revisions if each.ref}
    for ref, commit in list(refs.items()):
        if ref.startswith("refs/heads/"):
            refs[ref.replace("heads", "remotes/origin", 1)] = commit
    lines = "".join(f"{commit} {ref}\n" for ref, commit in sorted(refs.items()))
    (git.path / "packed-refs").write_bytes(os.fsencode(lines))
    on_branch = source.head.ref.startswith("refs/heads/")
    head = f"ref: {source.head.ref}" if on_branch else source.head.commit
    (git.path / "HEAD").write_bytes(os.fsencode(f"{head}\n"))
    await git.run("read-tree", "--reset", "-u", source.head.commit)

    for inner in source.submodules:
        place = folder / inner.path.removeprefix(source.path)
        # A crafted tree can name a link and a submodule alike.
        if place.resolve() != place or not place.is_dir() or any(place.iterdir()):
            raise RepositoryError(f"The submodule {inner.path} has no folder of its own.")
        await check_out(inner, place)
    if source.submodules:
        with (git.path / "config").open("a") as config:
            config.write("[submodule]\n\tactive = .\n")
