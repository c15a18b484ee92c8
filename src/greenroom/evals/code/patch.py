"""Brings a diff, however it was made and saved, into the form that `git apply` takes."""

import codecs
import email.policy
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

from greenroom.errors import GreenroomError
from greenroom.evals.code.changes import Tree

_HUNK = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_LEFT_OUT_BY_DIFF = re.compile(rb"Only in \S.*: .+|Binary files .+ differ")
_NO_FILE = "/dev/null"
# Not the file's name, which may give away what the agent is meant to find.
_MESSAGE = "Change"


@dataclass(frozen=True)
class Patch:
    diff: bytes
    strip: int  # leading folders to drop from its paths, as `-p` counts them
    message: str  # for its commit
    advice: str  # to add if it does not apply


@dataclass
class _Section:
    """The part of a diff that changes one file's lines. Numbers are indexes of the diff's lines."""

    header: int  # of `--- old`, which `+++ new` follows
    names: tuple[str, str]
    creates: bool
    body: list[int] = field(default_factory=list)

    def name(self, side: int) -> str:
        return self.names[side] if self.names[side] != _NO_FILE else self.names[1 - side]


def read_patch(data: bytes, files: Tree) -> Patch:
    """Fits the output of `git diff`, `git format-patch` or `diff -u` to the files it is for."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if re.search(rb"(?m)^(diff --git |@@ -\d).*\r$", data):  # no diff tool ends these lines so
        data = data.replace(b"\r\n", b"\n")
    lines = data.removesuffix(b"\n").split(b"\n")
    sections = _sections(lines)
    from_git = any(line.startswith(b"diff --git ") for line in lines)
    if not (sections or from_git):
        raise GreenroomError(
            "The patch is not a unified diff. Make it with `git diff` or `diff -u`, as UTF-8."
        )
    if not from_git and (note := next(filter(_LEFT_OUT_BY_DIFF.fullmatch, lines), None)):
        raise GreenroomError(
            f"The patch leaves a change out: {note.decode(errors='replace')}. "
            "Make it with `diff -ruN` or `git diff --binary`."
        )
    side, strip = _alignment(sections, files)
    advice, line_end = "", cache(_line_end)  # Many sections may name one long file.
    for section in sections:
        if not from_git:
            _name_one_file(lines, section, side)
        if file := files.get(_stripped(section.name(side), strip)):
            _match_line_ends(lines, section, line_end(file.data))
        elif not section.creates:
            advice = " The project does not have the hidden and ignored files of `dir`."
    return Patch(b"\n".join([*lines, b""]), strip, _message(data), advice)


def _sections(lines: list[bytes]) -> list[_Section]:
    """Counts the hunks off, since a changed line may itself start with `---`."""
    sections: list[_Section] = []
    old_left = new_left = 0
    for at, line in enumerate(lines):
        if (old_left > 0 or new_left > 0) and line[:1] in b" +-\\":
            sections[-1].body.append(at)
            old_left -= line[:1] in b" -"  # an empty line is context that an editor trimmed
            new_left -= line[:1] in b" +"
        elif hunk := _HUNK.match(line):
            if at >= 2 and lines[at - 2].startswith(b"--- ") and lines[at - 1].startswith(b"+++ "):
                names = _name_in(lines[at - 2]), _name_in(lines[at - 1])
                sections.append(_Section(at - 2, names, line.startswith(b"@@ -0,0 ")))
            if sections:
                old_left, new_left = map(int, hunk.groups(b"1"))
    if 0 < old_left == new_left <= 3:  # editors also trim blank context from the file's end
        sections[-1].body += range(len(lines), len(lines) + old_left)
        lines += [b" "] * old_left
    return sections


def _name_in(header: bytes) -> str:
    name = header[4:].partition(b"\t")[0]
    if re.fullmatch(rb'"([^\\]|\\[0-3][0-7]{2}|\\[\\"tn])*"', name):
        name = name[1:-1].decode("unicode_escape").encode("latin-1")
    return name.decode(errors="surrogateescape")


def _stripped(name: str, strip: int) -> str:
    return "/".join(name.split("/")[strip:])


def _alignment(sections: list[_Section], files: Tree) -> tuple[int, int]:
    """Finds the side of the diff, and the folders to strip, with which its names are the files'."""
    hits = Counter(
        (side, strip)
        for section in sections
        for side in (0, 1)
        for strip in range(min(section.name(side).count("/"), 100) + 1)
        if not section.creates and _stripped(section.name(side), strip) in files
    )
    if hits:
        return min(hits, key=lambda each: (-hits[each], each))
    bare = [s.name(0) == s.name(1) and not re.match("[abciw]/", s.name(0)) for s in sections]
    return 0, 0 if any(bare) else 1


def _name_one_file(lines: list[bytes], section: _Section, side: int) -> None:
    """Gives both headers one name, as `diff -u calc.py new.py` means no rename."""
    header = lines[section.header + section.names.index(section.name(side))]
    name = header[4:].partition(b"\t")[0]
    for at, own in enumerate(section.names, section.header):
        if own != _NO_FILE:  # The time stays: with `diff -N`, 1970 says that there is no file.
            lines[at] = lines[at][:4] + name + b"\t" + lines[at].partition(b"\t")[2]


def _line_end(data: bytes) -> bytes | None:
    """Finds what every line has before its `\\n`, unless they differ."""
    crlf = data.count(b"\r\n")
    return b"" if not crlf else b"\r" if crlf == data.count(b"\n") else None


def _match_line_ends(lines: list[bytes], section: _Section, end: bytes | None) -> None:
    """Ends a section's lines as its file does, where a checkout or an editor changed either."""
    ended = [at for at in section.body if not b"".join(lines[at + 1 : at + 2]).startswith(b"\\")]
    ended = [at for at in ended if not lines[at].startswith(b"\\")]
    expected = {lines[at].endswith(b"\r") for at in ended if not lines[at].startswith(b"+")}
    if end is not None and (not end) in expected:
        for at in ended:
            lines[at] = (lines[at].removesuffix(b"\r") or b" ") + end


def _message(data: bytes) -> str:
    """Takes the commit's own message from what `git format-patch` wrote."""
    if not data.startswith(b"From "):
        return _MESSAGE
    head, _, body = re.split(rb"\n(?:---\n|diff --git )", data)[0].partition(b"\n\n")
    subject = email.message_from_bytes(head, policy=email.policy.default).get("Subject", "")
    subject = re.sub(r"^\[PATCH.*?\]", "", str(subject)).strip() or _MESSAGE
    return f"{subject}\n\n{body.decode(errors='replace')}"
