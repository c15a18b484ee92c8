"""One shell word, and what bash will make of it."""

import glob
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from greenroom.disk import Disk

# A `$` that starts no expansion is an ordinary character, as in `grep "end$"`.
_LONE_DOLLAR = r"\$(?![\w{(\[$?!\#@*-]|\\\n)"
_PIECE = re.compile(
    rf"""'(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\$`]|\\.|{_LONE_DOLLAR})*)"
    | \\(?P<escaped>.)
    | (?P<bare>[^\s'"\\$`;&|<>()]+|{_LONE_DOLLAR}(?!['"]))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')
# Brace lists, character classes and another user's home are not followed.
_BEYOND_US = re.compile(
    r"""^[^{]*+\{[^,]*+,[^}]*+\} | \{(?=[^{}]*+\})[^{}]*\.\. | ^[^\[]*+\[[^\]]*+\]
    | ^~[^/] | ^\w+\+?=(.*:)?~""",
    re.VERBOSE | re.DOTALL,
)
_LONGEST_WILDCARD = 1000  # fnmatch reads a pattern in quadratic time


@dataclass(frozen=True, slots=True)
class Word:
    source: str
    text: str | None = None  # with its quotes removed; None when only running it would tell
    wildcards: str | None = None  # the pattern, if it has an unquoted `*` or `?`
    start: int = 0  # in the command's bytes
    end: int = 0

    @classmethod
    def read(cls, source: str, home: str, start: int = 0, end: int = 0) -> "Word":
        pieces = _pieces(source)
        if pieces is None:
            return cls(source, None, None, start, end)
        unquoted = "".join(text if bare else "'" for text, bare in pieces)
        wild = "*" in unquoted or "?" in unquoted
        if _BEYOND_US.search(unquoted) or (wild and len(source) > _LONGEST_WILDCARD):
            return cls(source, None, None, start, end)
        if unquoted.startswith("~"):
            pieces[:1] = [(home, False), (pieces[0][0][1:], True)]
        pattern = "".join(text if bare else glob.escape(text) for text, bare in pieces)
        return cls(source, "".join(t for t, _ in pieces), pattern if wild else None, start, end)

    @property
    def is_flag(self) -> bool:
        return (self.text or "").startswith("-")

    @property
    def program(self) -> str:
        """The program that it would name, without its folder and in lower case."""
        return PurePosixPath(self.text or self.source).name.lower() or self.source

    def expand(self, cwd: Path, disk: Disk) -> list[str] | None:
        """The arguments that it becomes in a folder, or None if that cannot be told."""
        if self.text is None:
            return None
        if self.wildcards is None:
            return [self.text]
        if any(_may_be_parent(segment) for segment in self.wildcards.split("/")):
            return None  # `.*` matches `..` before bash 5.2
        found = disk.matches(self.wildcards, cwd)
        return None if found is None else found or [self.text]


def _may_be_parent(segment: str) -> bool:
    return segment != ".." and segment.startswith(".") and fnmatchcase("..", segment)


def is_self_contained(source: str) -> bool:
    """Whether this is exactly one word, with no variable or substitution in it."""
    return _pieces(source) is not None


def _pieces(source: str) -> list[tuple[str, bool]] | None:
    """Each stretch of text, and whether it is unquoted."""
    pieces, at = [], 0
    while at < len(source):
        piece = _PIECE.match(source, at)
        if piece is None:
            return None
        kind, at = piece.lastgroup or "", piece.end()
        text = _ESCAPE_IN_QUOTES.sub(r"\1", piece[kind]) if kind == "double" else piece[kind]
        if piece[0] != "\\\n":
            pieces.append((text, kind == "bare"))
    return pieces
