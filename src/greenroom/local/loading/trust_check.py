"""Decides whether a workspace file may run or widen anything, and notes each one that may not."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from greenroom.local.trust import Untrusted, is_trusted, sha256
from greenroom.text import escaped_line

_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")
_MORE_SUFFIXES = (".lua", ".go", ".jar", ".awk", ".mk", ".ps1", ".mts", ".tsx")
_INTERPRETER = re.compile(r"(?:ba|z|da)?sh|source|\.|python[\d.]*|node|deno|bun|ruby|perl|php")
_MODULE_FORMS = (".py", "/__init__.py", "/__main__.py", ".js", "/index.js")
_WORD = re.compile(r"""[^\s;&|()<>"'`={}]+""")


class TrustCheck:
    """Checks the files of one load against the user's trust records."""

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
        """Says whether a file may do what `withheld` lists. With nothing listed, it is not hashed.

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
        """Says whether to follow a link, which could show the model a key or the project's .env."""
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
    """Describes a file for approval, with a digest that covers the scripts that it runs."""
    parts = [sha256(content), *(f"{script}\0{_fingerprint(script)}" for script in scripts)]
    digest = sha256(os.fsencode("\0".join(parts)))
    return Untrusted(path, tuple(map(escaped_line, withheld)), digest, tuple(scripts))


def _fingerprint(script: Path) -> str:
    try:
        with script.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def named_scripts(commands: Iterable[str], root: Path, folder: Path | None = None) -> list[Path]:
    """Finds the workspace scripts that commands name. Data files change, so they are left out."""
    scripts = set()
    for command in commands:
        for words in _readings(command):
            folders, interpreted = [root, folder or root], False
            for word in words:
                if word.startswith("-"):
                    continue
                for path in _places(word, folders, interpreted):
                    if os.path.isdir(path):
                        folders = list(dict.fromkeys([*folders, path]))[:20]  # as after `cd`
                    elif os.path.isfile(path) and (interpreted or _is_script(path)):
                        scripts.add(path)
                interpreted = bool(_INTERPRETER.fullmatch(os.path.basename(word)))
    return sorted(path for path in scripts if path.is_relative_to(root))


def _readings(command: str) -> list[list[str]]:
    """Splits at every mark, to see inside `sh -c "…"`, and by quotes, for a path with a space."""
    texts = dict.fromkeys([command, os.path.expandvars(command)])
    readings = [_WORD.findall(text.replace(":-", " ")) for text in texts]
    for text in texts:
        with suppress(ValueError):
            readings.append(shlex.split(text))
    return readings


def _places(word: str, folders: list[Path], interpreted: bool) -> set[Path]:
    # Whatever comes before a slash, such as $CLAUDE_PROJECT_DIR, may stand for the workspace.
    names = {os.path.expanduser(word), re.sub(r"^(?:\$\{?\w+\}?)?/", "", word)}
    if interpreted:
        names |= {word.replace(".", "/") + form for form in _MODULE_FORMS}
    return {Path(os.path.normpath(folder / name)) for folder in folders for name in names}


def _is_script(path: Path) -> bool:
    return path.suffix in (*_SUFFIXES, *_MORE_SUFFIXES) or os.access(path, os.X_OK)
