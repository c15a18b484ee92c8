"""Ignore files, with git's meaning: the last pattern that matches wins."""

from contextlib import suppress
from functools import lru_cache
from itertools import groupby

import regex
from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from greenroom.threads import end_if_stopped

IGNORE_FILES = (".ignore", ".gitignore")  # the first wins
_MATCH_TIMEOUT_S = 1  # a sandboxed agent may write the patterns


class IgnoreFile:
    def __init__(self, folder: str, content: bytes) -> None:
        self._start = len(folder.rstrip("/")) + 1
        self._runs = _compile(content)
        self.words = _words(content)

    def hides(self, folder: str, name: str) -> bool | None:
        """Whether it hides a name, or None if no pattern speaks of it. Folders end in a slash."""
        for hides, by_name, by_path in self._runs:
            end_if_stopped()
            if by_name.match(name, timeout=_MATCH_TIMEOUT_S) or by_path.match(
                folder[self._start :] + name, timeout=_MATCH_TIMEOUT_S
            ):
                return hides
        return None


Ignores = tuple[IgnoreFile, ...]  # nearest first


def is_ignored(ignores: Ignores, folder: str, name: str) -> bool:
    for file in ignores:
        if (verdict := file.hides(folder, name)) is not None:
            return verdict
    return False


def shown(ignores: Ignores, folder: str, names: list[str]) -> set[str]:
    """Those of a folder's names that are not ignored. Few have to be tried against a pattern."""
    text = folder + "/".join(names)
    suspects: set[str] = set()
    for word in {word for file in ignores for word in file.words}:
        end_if_stopped()
        if word in text:
            suspects.update(name for name in names if word in name or word in folder)
    return set(names).difference(name for name in suspects if is_ignored(ignores, folder, name))


@lru_cache(maxsize=256)
def _words(content: bytes) -> frozenset[str]:
    """For each pattern that hides, a piece of plain text that all paths which it matches hold."""
    lines = content.decode("utf-8-sig", "surrogateescape").splitlines()
    plain = (regex.split(r"[\[\\]", line)[0] for line in lines if line[:1] not in "#!")
    return frozenset(max(regex.split(r"[*?/\s]", line), key=len) for line in plain)


@lru_cache(maxsize=256)
def _compile(content: bytes) -> list[tuple[bool, regex.Pattern[str], regex.Pattern[str]]]:
    """Neighbours with the same verdict become one expression, which is many times quicker."""
    lines = content.decode("utf-8-sig", "surrogateescape").splitlines()
    runs = []
    for shows, run in groupby(reversed(lines), lambda line: line.startswith("!")):
        by_name, by_path = ["(?!)"], ["(?!)"]
        for line in run:
            end_if_stopped()
            pattern = line[shows:] if line.endswith("\\ ") else line[shows:].rstrip(" ")
            if pattern.strip("/") and not line.startswith("#"):
                with suppress(ValueError, regex.error):  # git skips a malformed pattern too
                    anchored = "/" in pattern.rstrip("/")
                    (by_path if anchored else by_name).append(_expression(pattern))
        runs.append((not shows, regex.compile("|".join(by_name)), regex.compile("|".join(by_path))))
    return runs


def _expression(pattern: str) -> str:
    """Matches an entry itself, never what lies below it: the walk leaves hidden folders out."""
    pattern = regex.sub(r"/\*\*(/?)$", r"/**/*\1", "/" + pattern.removeprefix("/"))
    expression, _ = GitIgnoreBasicPattern.pattern_to_regex(pattern)
    if not isinstance(expression, str):
        raise ValueError(pattern)
    expression = f"(?:{expression if expression.startswith('^') else '.*' + expression})$"
    regex.compile(expression)
    return expression
