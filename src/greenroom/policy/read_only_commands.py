"""The commands that provably only read, each with the flags known to be harmless.

In a list of flags, `-n=` takes a value, attached or as the next word; `--color=?` may have one
attached; `-#` is a count such as `-5`. Left out on purpose is whatever writes (`sort -o`), runs a
program (`rg --pre`), takes paths from a file (`wc --files0-from`), follows links while it
descends (`grep -R`) or never ends (`tail -f`).
"""

from dataclasses import dataclass
from enum import Enum, auto


class Shows(Enum):
    NOTHING = auto()  # its operands are not paths
    NAMES = auto()
    CONTENTS = auto()


@dataclass(frozen=True, slots=True)
class Usage:
    flags: str = ""
    shows: Shows = Shows.CONTENTS
    descends: bool | str = False  # always, or with one of these flags
    most_operands: int | None = None
    # The first operand is no path, and must match this. A missing one is read as "".
    script: str | None = None
    combines: bool = True  # whether `-ab` is `-a -b`
    lists_with: str = ""  # flags that make its operands patterns, of which it takes any number


_ANY = r"(?s).*"
_ENDS = "-# -n= -c= -q -v --lines= --bytes= --quiet"
_MATCHING = """-e= -i -v -w -c -l -n -o -q -F -P -a -H -m= -A= -B= -C= --regexp= --ignore-case
    --invert-match --word-regexp --count --files-with-matches --files-without-match --line-number
    --only-matching --quiet --fixed-strings --max-count= --after-context= --before-context=
    --context="""
_GREP = f"{_MATCHING} -# -E -G -I -L -h -r --extended-regexp --perl-regexp --recursive --color=?"
_ADDRESS = r"(\d+|\$|/([^/\\\[\n]|\\[^/\n])*/)"
_PRINT = rf"{_ADDRESS}(,({_ADDRESS}|\+\d+))?p"
_JSON_PATH = r"(\.\w*(\.\w+|\[\d*\])*|keys|length)"  # the language can also read `env`

COMMANDS = {
    "cd": Usage(shows=Shows.NAMES, most_operands=1),
    "pwd": Usage("-L -P", Shows.NOTHING),
    "true": Usage(shows=Shows.NOTHING),
    "false": Usage(shows=Shows.NOTHING),
    "echo": Usage("-n -e -E", Shows.NOTHING),
    "printf": Usage(shows=Shows.NOTHING, script=r"([^%]|%[%s])*"),  # `%n` assigns a variable
    "date": Usage("-u -I=?", Shows.NOTHING, most_operands=1, script=r"(\+.*)?"),
    "which": Usage("-a", Shows.NOTHING),
    "test": Usage("-d -e -f -s", Shows.NAMES, most_operands=1),
    "realpath": Usage(shows=Shows.NAMES),
    "readlink": Usage("-f", Shows.NAMES),
    "basename": Usage(shows=Shows.NOTHING),
    "dirname": Usage(shows=Shows.NOTHING),
    "tr": Usage("-c -d -s", Shows.NOTHING),
    "ls": Usage(
        """-1 -A -F -G -R -S -a -d -h -i -l -n -p -r -s -t --all --almost-all --color=? --recursive
        --group-directories-first""",
        Shows.NAMES,
        descends="-R --recursive",
    ),
    "find": Usage(
        """-name= -iname= -path= -ipath= -regex= -type= -maxdepth= -mindepth= -size= -mtime= -mmin=
        -empty -not -a -and -o -or -prune -print -print0 -printf= -ls -wholename= -perm=""",
        Shows.NAMES,
        descends=True,
        combines=False,
    ),
    "tree": Usage(
        "-F -a -d -f -h -i -I= -L= -P= --dirsfirst --gitignore --noreport --prune",
        Shows.NAMES,
        descends=True,
        combines=False,  # it reads `-Lo 2 f` as `-L 2 -o f`
    ),
    "du": Usage("-a -c -h -k -m -s -d= --max-depth=", Shows.NAMES, descends=True),
    "stat": Usage("-c= --format=", Shows.NAMES),
    "cat": Usage("-A -E -T -b -e -n -s -t -v --number"),
    "nl": Usage("-b= -w="),
    "tac": Usage(),
    "file": Usage("-b -i --mime --mime-type"),
    "od": Usage("-c -x -A= -N= -t="),
    "md5sum": Usage(),
    "sha256sum": Usage(),
    "comm": Usage("-# -1 -2 -3"),
    "paste": Usage("-d= -s"),
    "column": Usage("-s= -t"),
    "head": Usage(_ENDS),
    "tail": Usage(_ENDS),
    "wc": Usage("-L -c -l -m -w --bytes --chars --lines --words"),
    "cut": Usage("-b= -c= -d= -f= -s"),
    "sort": Usage("-V -b -d -f -g -h -n -r -s -u -k= -t= --numeric-sort --reverse --unique"),
    "uniq": Usage("-c -d -i -u --count", most_operands=1),  # a second one is its output
    "cmp": Usage("-l -s"),
    "diff": Usage("-B -b -c -i -q -s -u -w -y -U= --brief --unified=?"),
    "sed": Usage("-n", script=rf"{_PRINT}(; ?{_PRINT})*"),
    "jq": Usage("-S -c -r", script=rf"{_JSON_PATH}( ?[|,] ?{_JSON_PATH})*"),
    "grep": Usage(
        f"{_GREP} -s -x --include= --exclude= --exclude-dir= --no-filename --with-filename",
        descends="-r --recursive",
        script=_ANY,
    ),
    "rg": Usage(
        f"""{_MATCHING} -N -S -U -s -u -x -g= -t= -T= --glob= --type= --type-not= --hidden
        --no-ignore --no-heading --smart-case --multiline --color= --files --heading -I""",
        descends=True,
        script=_ANY,
    ),
}

_DIFFS = """-p -u -s -w -b -z -R -W -M=? -C=? -U=? -S= -G= --patch --no-patch --unified=? --stat=?
    --shortstat --numstat --dirstat=? --summary --compact-summary --name-only --name-status --raw
    --check --color=? --no-color --word-diff=? --color-words=? --diff-filter= --find-renames=?
    --no-renames --ignore-all-space --ignore-space-change --ignore-blank-lines --function-context
    --minimal --patience --histogram --no-prefix --no-ext-diff --no-textconv --exit-code --quiet
    --relative --patch-with-stat --color-moved=? --ignore-space-at-eol --stat-width="""
_WALKS = """-# -n= -i -E -F --max-count= --skip= --since= --after= --until= --before= --author=
    --committer= --grep= --invert-grep --all-match --regexp-ignore-case --all --branches=? --tags=?
    --remotes=? --merges --no-merges --first-parent --reverse --topo-order --date-order --left-right
    --cherry-pick --ancestry-path --no-walk"""
_COMMITS = """--oneline --graph --parents --decorate=? --no-decorate --abbrev-commit --abbrev=?
    --pretty=? --format=? --date= --relative-date --no-notes"""
_LISTING = "-l --list --contains --merged --no-merged"
_REFS = f"{_LISTING} --sort= --format= --points-at="

# Subcommands of git. They run hardened, as a repository's config can make any of them run programs.
GIT_COMMANDS = {
    "log": Usage(f"{_DIFFS} {_WALKS} {_COMMITS} --follow"),
    "show": Usage(f"{_DIFFS} {_COMMITS} -# --first-parent"),
    "diff": Usage(f"{_DIFFS} --cached --staged --merge-base"),
    "blame": Usage("-L= -e -l -s -w -M -C --date= --porcelain --line-porcelain"),
    "grep": Usage(f"{_GREP} --cached --name-only", script=_ANY),
    "status": Usage(
        "-s -b -z -u=? --short --branch --long --porcelain=? --untracked-files=? --ignored=?",
        Shows.NAMES,
    ),
    "ls-files": Usage(
        "-c -d -m -o -z --cached --deleted --modified --others --exclude-standard --full-name",
        Shows.NAMES,
    ),
    "shortlog": Usage("-e -n -s --all --no-merges --numbered --summary --since=", Shows.NAMES),
    "rev-list": Usage(f"{_WALKS} --count", Shows.NAMES),
    "rev-parse": Usage(
        """-q --verify --short=? --abbrev-ref=? --show-toplevel --show-prefix --is-inside-work-tree
        --git-dir --symbolic-full-name""",
        Shows.NAMES,
    ),
    "merge-base": Usage("--all --is-ancestor --fork-point", Shows.NAMES),
    "describe": Usage("--tags --all --always --long --abbrev=? --match=", Shows.NAMES),
    "ls-tree": Usage("-d -l -r -t --name-only --full-tree", Shows.NAMES),
    "show-ref": Usage("--head --heads --tags", Shows.NAMES),
    "for-each-ref": Usage("--count= --format= --sort=", Shows.NAMES),
    "check-ignore": Usage("-q -v", Shows.NAMES),
    # Unless they are told to list, these two create what an operand names.
    "branch": Usage(
        f"{_REFS} -a -r -v --all --remotes --show-current --no-color",
        Shows.NAMES,
        most_operands=0,
        lists_with=_LISTING,
    ),
    "tag": Usage(f"{_REFS} -n=?", Shows.NAMES, most_operands=0, lists_with=_LISTING),
    # These have subcommands of their own.
    "stash": Usage("", Shows.NOTHING, most_operands=1, script="list"),
    "worktree": Usage("", Shows.NOTHING, most_operands=1, script="list"),
    "reflog": Usage("-# -n= --date= --oneline", Shows.NOTHING, most_operands=1, script="(show)?"),
    "remote": Usage("-v", Shows.NOTHING, most_operands=0),
}
