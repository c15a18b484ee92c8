"""Turns a workspace's changes into git's trees, and compares two of those."""

import asyncio
import base64
import os
import re
import shutil
import stat
import string
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

from greenroom.sandbox.checkpoints.store import lineage
from greenroom.sandbox.git import join_paths
from greenroom.sandbox.repositories.checkout import GITLINK, Source
from greenroom.sandbox.repositories.host_git import GitFolder, TooMuchOutput
from greenroom.sandbox.repositories.saves import GONE, Layer

MAX_DIFF_BYTES = 8 << 20
_NONE = "0" * 40
_EXACT = "* -text -eol -ident -working-tree-encoding\n"
_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # of a row in a binary patch, from 1
_FILE_HEADER = re.compile(rb"^(?=diff --git )", re.MULTILINE)


def is_gits_own(path: str) -> bool:
    return ".git" in path.split("/")


class TreeBuilder:
    """Builds trees in an index and a work tree of its own, which never holds a link."""

    def __init__(self, folder: Path, git_dir: Path | None = None) -> None:
        """Adds its objects to `git_dir`, or else to a new repository."""
        self._folder = folder
        self._applied = False  # From then on, git could take a new file for one that it has read.
        self._env = {"GIT_INDEX_FILE": str(folder / "index")}
        self.git = GitFolder(git_dir or folder / "git", folder / "files")
        (folder / "files").mkdir()
        if not git_dir:
            self.git.create()

    async def start_from_files(self, given: Layer) -> str:
        (self.git.path / "info" / "attributes").write_text(_EXACT)
        return await self.apply(given)

    async def start_from_commit(self, commit: str) -> None:
        await self._run("read-tree", commit)

    async def start_from_all(self, source: Source) -> str:
        """Starts from a commit in which each submodule is a folder of plain files."""
        self.git.borrow([each.clone.git.path for each in source.walk()])
        await self.start_from_commit(source.head.commit)
        for inner in list(source.walk())[1:]:
            await self.set_links({inner.path[:-1]: None})
            await self._run("read-tree", f"--prefix={inner.path}", inner.head.commit)
        return await self._write()

    async def links(self) -> list[str]:
        """Lists the paths that are submodules."""
        listed = await self._run("ls-files", "-z", "--stage")
        found = re.findall(rf"(?:^|\0){GITLINK} [^\t]*\t([^\0]*)".encode(), listed)
        return list(map(os.fsdecode, found))

    async def set_links(self, commits: Mapping[str, str | None]) -> None:
        """Makes each path a submodule at a commit, or removes it."""
        await self._set([f"{GITLINK if to else 0} {to or _NONE}\t{p}" for p, to in commits.items()])

    async def apply(self, layer: Layer, skipped: Collection[str] = ()) -> str:
        """Returns the tree with a layer's changes, but for those in the `skipped` folders."""
        entries = {
            path: GONE if entry.untracked else entry
            for path, entry in layer.entries.items()
            if not is_gits_own(path)
            and not stat.S_ISDIR(entry.mode)
            and not (skipped and any(each in skipped for each in lineage(path.rpartition("/")[0])))
        }
        # A file that became a folder goes too, but a submodule is a folder already.
        folders = (path for path, entry in layer.entries.items() if stat.S_ISDIR(entry.mode))
        gone = {path for path in folders if path not in skipped}
        gone |= {path for path, entry in entries.items() if self._applied or not entry.is_file}
        self._applied = True
        lines = [f"0 {_NONE}\t{path}" for path in sorted(gone) if not is_gits_own(path)]
        files = {path: entry.mode for path, entry in entries.items() if entry.is_file}
        links = {path: entry.digest for path, entry in entries.items() if stat.S_ISLNK(entry.mode)}
        await asyncio.to_thread(self._lay_out, layer, files, links)
        if links:
            names = "".join(f"../link-{number}\n" for number in range(len(links))).encode()
            blobs = await self._run(
                "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names
            )
            pairs = zip(blobs.decode().split(), links, strict=True)
            lines += [f"120000 {blob}\t{path}" for blob, path in pairs]
        await self._set(lines)
        if files:  # By way of git's own reading, which applies the rules on line ends.
            how = ("-z", "--add", "--replace", "--stdin")
            await self._run("update-index", *how, stdin=join_paths(sorted(files)))
        return await self._write()

    def _lay_out(self, layer: Layer, files: Mapping[str, int], links: Mapping[str, str]) -> None:
        shutil.rmtree(self._folder / "files")  # It may hold the layer below.
        (self._folder / "files").mkdir()
        for path, mode in files.items():
            place = self._folder / "files" / path
            place.parent.mkdir(parents=True, exist_ok=True)
            place.hardlink_to(layer.content(path))
            place.chmod(0o700 if mode & 0o100 else 0o600)
        for number, target in enumerate(links.values()):
            (self._folder / f"link-{number}").write_bytes(os.fsencode(target))

    async def _set(self, lines: list[str]) -> None:
        if lines:
            await self._run("update-index", "-z", "--index-info", stdin=join_paths(lines))

    async def _write(self) -> str:
        return (await self._run("write-tree")).decode().strip()

    async def _run(self, *args: str, stdin: bytes = b"") -> bytes:
        settings = {"core.protectNTFS": "false", "core.safecrlf": "false"}
        return await self.git.run(*args, stdin=stdin, settings=settings, env=self._env)


async def compare(git: GitFolder, before: str, after: str) -> tuple[tuple[str, ...], str | None]:
    """Returns the paths that differ and the patch, which is None if it is too large."""
    git = GitFolder(git.path)  # With no work tree and no index, no attribute alters the patch.
    diff = ("diff-tree", "-r", "--no-renames", before, after)
    names = await git.run(*diff, "--name-only", "-z")
    paths = tuple(names.decode(errors="replace").split("\0")[:-1])
    try:
        patch: bytes | bytearray = await git.run(*diff, "--binary", most=MAX_DIFF_BYTES)
        if not _is_text(bytes(patch)):
            whole, patch = await git.run(*diff, "--binary", "--full-index"), bytearray()
            for part in _FILE_HEADER.split(whole):
                patch += part if _is_text(part) else await _as_binary(git, part)
                if len(patch) > MAX_DIFF_BYTES:
                    return paths, None
    except TooMuchOutput:
        return paths, None
    return paths, patch.decode()


def _is_text(patch: bytes) -> bool:
    return b"\0" not in patch and patch.decode(errors="replace").encode() == patch


async def _as_binary(git: GitFolder, patch: bytes) -> bytes:
    """Spells one file's patch in ASCII. Git does so only for what it takes to be binary."""
    header = patch.partition(b"\n--- ")[0]
    blob = header.rpartition(b"..")[2][:40].decode()
    content = b"" if blob == _NONE else await git.run("cat-file", "blob", blob)
    packed = await asyncio.to_thread(zlib.compress, content)
    if len(packed) > MAX_DIFF_BYTES:
        raise TooMuchOutput
    rows = (packed[at : at + 52] for at in range(0, len(packed), 52))
    lines = (_LENGTHS[len(row) - 1].encode() + base64.b85encode(row, pad=True) for row in rows)
    return b"\n".join([header, b"GIT binary patch", b"literal %d" % len(content), *lines, b"\n"])
