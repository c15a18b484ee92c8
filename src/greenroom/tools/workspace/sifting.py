r"""Has ripgrep, or else grep, pick the files that may match a Python regular expression.

The pattern is spelled anew, piece by piece, in the syntax that their engines share. One with a
piece that is not listed here sifts nothing. A file that they may read otherwise than Python is
kept, so Python, which has the last word on each line, sees every match.
"""

import asyncio
import os
import re
import shlex
from pathlib import Path

from greenroom.sandbox.workspace import Workspace

_SIFT_S = 10
_FILES_EACH = 5000  # for each of the commands that run side by side
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\[tnrfv]|\\[^0-9a-zA-Z]|[^\\]"
_KIND = r"\\[dDsSwW]|\\[pP]\{\w+\}"
_PIECE = re.compile(
    rf"""(?P<same> {_KIND} | \\[bB] | [.^|)] | \((?![?*]) | \(\?(?:i?:|P<\w+>) | \A\(\?i\) )
    | (?P<perl> \(\?(?:<?[=!]|>|<\w+>|P=\w+\)) | \\[1-9](?!\d) )
    | (?P<repeat> [*+?] | \{{(?:[0-9]+|[0-9]*,[0-9]*)\}} ) (?P<manner> [?+]? )
    | (?P<start> \\A ) | (?P<end> \$ | \\[Zz] ) | (?P<flags> \A\(\?[ims]+\) )
    | \[ (?P<negated> \^?+ ) (?P<members> \]?+ (?>(?:\[:[a-z]+:\]|\\.|[^\]\\])*) ) \]
    | (?![(\[] | \{{[\d<=]*[deis]\b) (?P<character> {_CHARACTER} )  # {{e<=1}} allows for typos
    """,
    re.VERBOSE,
)
# Where case is ignored, each engine has its own way with these.
_CASE_DIFFERS = re.compile(r"[\u0130\u0131\u017f\u212a]|-[^\0-\x7f]|\\[upP]|\[:(upper|lower)")
_TURKISH_I = "\u0130\u0131"  # Python alone takes them for an i
# A lookahead sees the CR of a line's end, and PCRE's \w leaves out marks and takes in fractions.
_PCRE_MISREADS = _TURKISH_I + r"\r\x1c-\x1f\p{M}\p{No}\p{Nl}\p{Cf}\p{Cn}"
_GREP_MISREADS = r"^\t\n -~"  # It reads bytes.
_ANCHOR_AFTER_END = re.compile(r"\$\).*(\\[bB]|(?<!\[)\^)")  # It would find itself behind the CR.
# Python reads bytes that are not UTF-8 as U+FFFD. ripgrep can too, which takes it longer.
_SEES_BAD_BYTES = re.compile(r"[.\ufffd]|\[\^|-[^\0-\x7f]|\\[BDSWpPu]")
_DECODE = ("--encoding", "utf-8")
_NAMED_KINDS = {
    "[:alpha:]": r"\p{Alphabetic}",
    "[:alnum:]": r"\p{Alphabetic}0-9",
    "[:upper:]": r"\p{Uppercase}",
    "[:lower:]": r"\p{Lowercase}",
    "[:digit:]": "0-9",
    "[:space:]": r"\s",
}
_MEMBER = re.compile(
    "|".join([_KIND, *map(re.escape, _NAMED_KINDS)])
    + rf"|(?!\[:)({_CHARACTER})(?:-(?!\[:)({_CHARACTER}))?"
)
# ripgrep reads a named file to its end even if it is binary. Looking for a NUL as well stops it
# sooner, but slows it on text, so only large files get that. Finding nothing is no failure.
_SCRIPT = r"""
if command -v rg >/dev/null
then export SMALL={ripgrep} LARGE={ripgrep_or_nul}
else export SMALL={grep} LARGE={grep}
fi
export RUN='eval "$0" --text -l --null -- \"\$@\"; [ $? -le 1 ]' LC_ALL=C
xargs -0 sh -c 'find "$@" -size +1000k -exec sh -c "$RUN" "$LARGE" {{}} + \
  -o -exec sh -c "$RUN" "$SMALL" {{}} +' sh"""


class _Unshared(Exception):
    """Only Python can read the pattern."""


class Sieve:
    def __init__(self, pattern: str, *, ignore_case: bool = False) -> None:
        self._needs_pcre = False
        self._command: str | None = None
        self._any_case = ignore_case or bool(re.search(r"\(\?[ms]*i", pattern))
        if self._any_case and _CASE_DIFFERS.search(pattern):
            return
        try:
            shared = "(?i)" * ignore_case + "".join(map(self._spell, _split(_PIECE, pattern)))
        except _Unshared:
            return
        grep = ["grep", "-P", "-e", f"(?:{shared})|[{_GREP_MISREADS}]"]
        if not ignore_case and re.fullmatch(r"[\w ,:=|-]+", pattern):  # Not every grep has -P.
            grep = ["grep", "-F", "-e", pattern.replace("|", "\n")]
        if self._needs_pcre or _ANCHOR_AFTER_END.search(shared):
            ripgrep = [*_DECODE, "-P", "-e", f"(?:{shared})|[{_PCRE_MISREADS}]"]
        else:
            ripgrep = [*_DECODE, "-e", shared] if _SEES_BAD_BYTES.search(shared) else ["-e", shared]
        ripgrep = ["rg", "--no-config", *ripgrep]
        commands = {"grep": grep, "ripgrep": ripgrep, "ripgrep_or_nul": [*ripgrep, "-e", r"\x00"]}
        self._command = _SCRIPT.format_map(
            {name: shlex.quote(shlex.join(words)) for name, words in commands.items()}
        )

    async def sift(self, workspace: Workspace, folder: Path, names: list[str]) -> list[str]:
        """Those of a folder's files that may match. All of them, if no program can tell."""
        parts = (names[start : start + _FILES_EACH] for start in range(0, len(names), _FILES_EACH))
        kept = await asyncio.gather(*(self._sift(workspace, folder, part) for part in parts))
        return [name for part in kept for name in part]

    async def _sift(self, workspace: Workspace, folder: Path, names: list[str]) -> list[str]:
        if not self._command:
            return names
        # With ./ before it, a file named - is not the standard input.
        listed = os.fsencode("./" + "\0./".join(names))
        output = await workspace.query(self._command, folder, stdin=listed, timeout_s=_SIFT_S)
        if output is None:
            return names
        found = {name.removeprefix("./") for name in os.fsdecode(output).split("\0")}
        return [name for name in names if name in found]

    def _spell(self, piece: re.Match[str]) -> str:
        if piece["perl"] or piece["manner"] == "+":
            self._needs_pcre = True
        if piece["repeat"]:
            return piece[0].replace("{,", "{0,")
        if piece["start"]:
            return "^"
        if piece["end"]:
            return r"(?:\r?$)"
        if piece["flags"]:  # The others change nothing within a line.
            return "(?i)" if "i" in piece[0] else ""
        if piece["members"]:
            members = (
                "-".join(_character(end) for end in member.groups() if end)
                or _NAMED_KINDS.get(member[0], member[0])
                for member in _split(_MEMBER, piece["members"])
            )
            more = _TURKISH_I if self._any_case and not piece["negated"] else ""
            return f"[{piece['negated']}{''.join(members)}{more}]"
        if self._any_case and piece[0].lower() in ("i", r"\x49", r"\x69"):
            return f"[{piece[0]}{_TURKISH_I}]"
        if piece[0] == r"\n":  # No line holds one, and ripgrep refuses to look.
            return r"(?:\b\B)"
        if piece["character"]:  # To grep, a character beyond ASCII is several.
            return _character(piece[0]) if piece[0].isascii() else f"(?:{_character(piece[0])})"
        return piece[0]


def _split(kinds: re.Pattern[str], text: str) -> list[re.Match[str]]:
    pieces: list[re.Match[str]] = []
    while (position := pieces[-1].end() if pieces else 0) < len(text):
        if not (piece := kinds.match(text, position)):
            raise _Unshared
        pieces.append(piece)
    return pieces


def _character(text: str) -> str:
    """Spells one character for ripgrep and grep.

    Punctuation is given by its number, since the engines differ on what needs a backslash.
    """
    character = text[-1]
    if text == r"\v":  # To PCRE, that is any vertical space.
        return r"\x0b"
    if character.isascii():
        return text if character.isalnum() else f"\\x{ord(character):02x}"
    if not character.isprintable():
        raise _Unshared
    return character
