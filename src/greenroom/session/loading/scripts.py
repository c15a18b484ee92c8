"""The workspace scripts that a command names. Trusting the command covers them too."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")
_MORE_SUFFIXES = (".lua", ".go", ".jar", ".awk", ".mk", ".ps1", ".mts", ".tsx")
_INTERPRETER = re.compile(r"(?:ba|z|da)?sh|source|\.|python[\d.]*|node|deno|bun|ruby|perl|php")
_MODULE_FORMS = (".py", "/__init__.py", "/__main__.py", ".js", "/index.js")
_WORD = re.compile(r"""[^\s;&|()<>"'`={}]+""")


def named_scripts(commands: Iterable[str], root: Path, folder: Path | None = None) -> list[Path]:
    """Data files are left out: a server's database changes without the server changing."""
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
    """Split at every mark, to see inside `sh -c "…"`; and by quotes, for a path with a space."""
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
