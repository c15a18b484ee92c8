"""Path patterns, read as in a .gitignore: what matches a folder covers all that is in it."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from itertools import pairwise
from pathlib import Path

from greenroom.disk import Disk
from greenroom.text import normalized

Segments = tuple[str, ...]
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_ESCAPED = re.compile(r"\\([][*?()!# ])")  # as in a .gitignore


@dataclass(frozen=True, slots=True)
class PathGlob:
    base: Path
    segments: Segments = ()
    any_case: bool = False  # for denials, as `.ENV` opens `.env` on macOS

    def covers(self, path: Path) -> bool:
        return () in self.below(path)

    def below(self, folder: Path) -> set[Segments]:
        """What is left to match inside a folder: nothing if no path there can, `()` if all do."""
        base, names = self._folded(self.base.parts), self._folded(folder.parts)
        if names[: len(base)] != base[: len(names)]:
            return set()
        rests = _skip_stars([(*map(glob.escape, base[len(names) :]), *self._folded(self.segments))])
        for name in names[len(base) :]:
            if not rests or () in rests:
                break
            rests = _skip_stars(
                rest if rest[0] == "**" else rest[1:]
                for rest in rests
                if fnmatchcase(name, rest[0])
            )
        return rests

    def _folded(self, names: Segments) -> Segments:
        return tuple(map(_fold, names)) if self.any_case else names


class Descent:
    """Follows some globs that ignore case down a tree, with one regular expression a name."""

    def __init__(self, rests: frozenset[Segments]) -> None:
        self._named = [rest for rest in rests if rest and rest[0] != "**"]
        self._starts = re.compile("|".join(translate(rest[0]) for rest in self._named) or "(?!)")
        self._next: dict[frozenset[Segments], Descent] = {rests: self}
        self._deeper = frozenset(_skip_stars(rest for rest in rests if rest[:1] == ("**",)))
        self.covered = () in rests
        self.over = not rests

    def into(self, name: str) -> "Descent":
        rests, name = self._deeper, _fold(name)
        if self._starts.match(name):
            rests |= _skip_stars(rest[1:] for rest in self._named if fnmatchcase(name, rest[0]))
        if rests not in self._next:
            self._next[rests] = Descent(rests)
        return self._next[rests]


def _fold(name: str) -> str:
    return name.lower() if name.isascii() else normalized("NFC", name).lower()


def _skip_stars(rests: Iterable[Segments]) -> set[Segments]:
    """Adds each glob without its leading `**`, which may stand for no folder at all."""
    found: set[Segments] = set()
    for rest in rests:
        while rest not in found:
            found.add(rest)
            rest = rest[1:] if rest[:1] == ("**",) else rest
    return found


def path_globs(pattern: str, root: Path, disk: Disk, *, denial: bool) -> Iterator[PathGlob]:
    """Compiles a rule's path. A denial holds in any case, through links, and with `/x` as `./x`."""
    unescaped = _ESCAPED.sub(lambda found: glob.escape(found[1]), pattern.replace("[^", "[!"))
    for text in expand_braces(unescaped):
        if text == "~" or text.startswith("~/"):
            anchored = [(disk.resolve(Path(disk.home)), text[1:])]
        elif text.startswith("/"):
            anchored = [(Path("/"), text)]
            if denial and not text.startswith("//"):
                anchored.append((root, text))
        elif "/" in text.rstrip("/") or text in (".", "./", "..", "../"):
            anchored = [(root, text)]
        else:
            anchored = [(root, f"**/{text}"), (root, text)]
        for base, rest in anchored:
            parts = pairwise(["", *filter(None, rest.split("/"))])
            segments = [part for last, part in parts if not last == part == "**"]
            while segments and not glob.has_magic(segments[0]):
                base /= segments.pop(0)
            yield PathGlob(Path(os.path.normpath(base)), tuple(segments), denial)
            if denial or text.startswith("/"):
                yield PathGlob(disk.resolve(base, in_proc=True), tuple(segments), denial)
            if segments:  # `app/[id]/page.tsx` is also a file's real name
                yield PathGlob(base.joinpath(*segments), (), denial)


def expand_braces(pattern: str) -> Iterator[str]:
    todo = [pattern]
    while todo:
        if found := _BRACES.search(text := todo.pop()):
            before, after = text[: found.start()], text[found.end() :]
            todo += [before + part + after for part in reversed(found[1].split(","))]
        else:
            yield text
