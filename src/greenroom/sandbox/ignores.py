"""Ignore files, with git's meaning: the last pattern that matches wins, in the nearest file."""

from contextlib import suppress

import regex
from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

_MATCH_TIMEOUT_S = 0.1  # a sandboxed agent may write the patterns


class IgnoreFile:
    def __init__(self, folder: str, content: bytes) -> None:
        self._start = len(folder.rstrip("/")) + 1
        self._patterns: list[tuple[regex.Pattern[str], bool]] = []
        for line in reversed(content.decode("utf-8-sig", "surrogateescape").splitlines()):
            with suppress(ValueError, regex.error):  # git skips a malformed pattern too
                expression, hides = GitIgnoreBasicPattern.pattern_to_regex(line)
                if isinstance(expression, str):
                    self._patterns.append((regex.compile(expression), bool(hides)))

    def hides(self, path: str) -> bool | None:
        """None if no pattern speaks of it. A folder's path ends in a slash."""
        name = path[self._start :]
        for pattern, hides in self._patterns:
            if pattern.search(name, timeout=_MATCH_TIMEOUT_S):
                return hides
        return None
