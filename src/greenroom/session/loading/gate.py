"""Decides whether a workspace file may run or widen anything, and notes each one that may not."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from greenroom.session.loading.scripts import named_scripts
from greenroom.session.trust import Untrusted, is_trusted, sha256
from greenroom.text import escaped_line


class Gate:
    def __init__(self, root: Path, trust_all: bool = False) -> None:
        self.root = root
        self.untrusted: dict[Path, Untrusted] = {}
        self.scripts: dict[Path, Path] = {}  # each script that may run, and the file that names it
        self._trust_all = trust_all

    def admits(
        self,
        path: Path,
        content: bytes,
        withheld: Sequence[str],
        commands: Iterable[str] = (),
        folder: Path | None = None,
    ) -> bool:
        """`withheld` is what the file would do. One that would do nothing is not even hashed.

        `folder` is a second place, beside the root, where the commands may find their scripts.
        """
        if not withheld:
            return True
        scripts = named_scripts(commands, self.root, folder)
        if not self._trust_all:
            request = trust_request(path, content, withheld, scripts)
            if not is_trusted(path, request.digest):
                self.untrusted[path] = request
                return False
        self.scripts |= dict.fromkeys(scripts, path)
        return True

    def may_follow(self, path: str, boundary: Path) -> bool:
        """A link could put a private file in front of the model: a key, or the workspace's .env."""
        target = os.path.realpath(path)
        if target == path or not os.path.exists(target):
            return True
        same_kind = os.path.isdir(target) or Path(target).suffix == Path(path).suffix
        if same_kind and Path(target).is_relative_to(boundary):
            return True
        return self.admits(Path(path), b"link\0" + os.fsencode(target), [f"its link to {target}"])


def trust_request(
    path: Path, content: bytes, withheld: Sequence[str], scripts: Sequence[Path]
) -> Untrusted:
    parts = [sha256(content), *(f"{script}\0{_fingerprint(script)}" for script in scripts)]
    digest = sha256(os.fsencode("\0".join(parts)))
    return Untrusted(path, tuple(map(escaped_line, withheld)), digest, tuple(scripts))


def _fingerprint(script: Path) -> str:
    try:
        return sha256(script.read_bytes())
    except OSError:
        return "unreadable"
