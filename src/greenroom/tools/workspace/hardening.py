"""Rewrites a command line so that its read-only calls can do nothing but read.

Each call is hardened by itself, however the line came to be allowed. So in
`git status && git commit`, the commit still runs the repository's hooks.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from greenroom.disk import Disk
from greenroom.policy.globs import PathGlob
from greenroom.policy.reading import Reading, readings
from greenroom.policy.script import Invocation, parse_script
from greenroom.sandbox.git import PRELUDE, safety_flags
from greenroom.tools.tool import ToolError

# The permission check took `ls` for the system's, and `cd sub` for a folder below this one.
_PLAIN_SHELL = """\
unset CDPATH RIPGREP_CONFIG_PATH; cd -P . || exit
IFS=: read -ra folders <<< "$PATH"; PATH=
for folder in "${folders[@]}"; do [[ $folder == /* ]] && PATH=${PATH:+$PATH:}$folder; done
PATH=${PATH:-/usr/bin:/bin}
"""

# commits_only NAMES FOLDER ARGUMENT...
# A blob or a tree that is named by its hash has no path by which git could leave it out.
_ONLY_COMMITS = """\
commits_only() (
  names=$1; shift; set -f; IFS=$'\\n'
  for name in $names; do
    for id in $(hardened_git "$1" rev-parse --revs-only "$name" -- 2>/dev/null); do
      hardened_git "$1" rev-parse -q --verify "${id#^}^{commit}" >/dev/null 2>&1 && continue
      echo "A rule closes some paths, so name a commit instead of $name." >&2; exit 1
    done
  done
  hardened_git "$@"
)
"""
_TAKE_EXCLUSIONS = ("diff", "log", "show", "grep", "ls-files")

Change = tuple[int, int, str]  # a range of the command's bytes, and what replaces it


@dataclass(frozen=True, slots=True)
class Hardened:
    text: str
    leaves_paths_out: bool = False


def harden(
    text: str, cwd: Path, disk: Disk, closed: Sequence[PathGlob], *, read_only: bool
) -> Hardened:
    """Rewrites a command line so that its read-only programs can only read.

    `read_only` says that every program in the line was allowed because it only reads.
    """
    script = parse_script(text, cwd, disk)
    changes: list[Change] = []
    excludes = False
    # A loop that changes folder lists its calls twice, and the later one knows more.
    gits = [call for call in script.calls if call.words[0].text == "git"] if script else []
    for call in {call.words[0].start: call for call in gits}.values():
        if found := readings(call):
            exclusions = _exclusions(call, found, closed)
            changes += _changes(call, found[0], exclusions)
            excludes |= bool(exclusions)
        elif read_only:
            raise ToolError("the files changed while the command was checked. Call it again.")
    source, rewritten, done = text.encode(errors="surrogatepass"), bytearray(), 0
    for start, end, new in sorted(changes):
        rewritten += source[done:start] + os.fsencode(new)
        done = end
    source = bytes(rewritten) + source[done:]
    parts = (_PLAIN_SHELL * read_only, PRELUDE * bool(changes), _ONLY_COMMITS * excludes)
    return Hardened("".join(parts) + (os.fsdecode(source) if changes else text), excludes)


def _changes(call: Invocation, reading: Reading, exclusions: list[str]) -> Iterator[Change]:
    """Yields the edits to a git command word by word, as a redirect may stand between any two."""
    git, *options, subcommand = call.words[: (reading.subcommand_at or 0) + 1]
    texts = iter(word.text or "" for word in options)
    folder = os.path.join(".", *(next(texts) for text in texts if text == "-C"))
    head = ["hardened_git", folder]
    flags = [subcommand.text or "", *safety_flags(subcommand.text or "")]
    if exclusions:
        names = (operand.partition(":")[0] for operand in reading.operands)
        head = ["commits_only", "\n".join(filter(None, names)), folder]
        has_paths = "--" in reading.flags or any(map(call.disk.exists, reading.paths))
        if flags[0] in ("log", "show") and not has_paths:
            flags += ["--full-history", "--sparse"]  # or commits would be left out as well
        yield call.words[-1].end, call.words[-1].end, " " + shlex.join(exclusions)
    yield git.start, git.end, shlex.join(head)
    yield from ((word.start, word.end, "") for word in options)
    yield subcommand.start, subcommand.end, shlex.join(flags)


def _exclusions(call: Invocation, found: list[Reading], closed: Sequence[PathGlob]) -> list[str]:
    """The closed paths, as git's pathspecs."""
    if call.words[found[0].subcommand_at or 0].text not in _TAKE_EXCLUSIONS:
        return []
    tops = {call.disk.checkout_of(call.disk.resolve(reading.folder)) for reading in found}
    patterns = {
        # Git ignores case in ASCII only.
        re.sub(r"\**[^\x00-\x7f]+\**", "*", "/".join(rest).replace("\\", "\\\\"))
        for glob in closed
        for top in tops
        for rest in glob.below(top)
    }
    return [
        f":(top,exclude,glob,icase){pattern or '**'}{inside}"
        for pattern in sorted(patterns)
        for inside in ("", "/**")
    ]
