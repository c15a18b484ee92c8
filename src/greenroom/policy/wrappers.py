"""Finds what a call may run besides its own program: through wrappers, shells and aliases."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from greenroom.policy.script import Invocation, parse_script
from greenroom.policy.words import Word
from greenroom.threads import end_if_stopped


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Programs that run a command given in their arguments. The first sort also takes it as one word.
_TAKE_A_LINE = _names(
    "entr env flock hyperfine nix-shell parallel runuser screen script sg tmux watch"
)
_WRAPPERS = _TAKE_A_LINE | _names(
    """arch builtin busybox bwrap caffeinate choom chronic chroot chrt command coproc
    dbus-run-session direnv doas eatmydata exec fakeroot faketime find firejail gtimeout i386 ifne
    ionice linux32 linux64 ltrace nice nohup nsenter numactl perf pkexec prlimit proxychains
    proxychains4 run0 setarch setpriv setsid ssh-agent sshpass stdbuf strace sudo systemd-inhibit
    systemd-run taskset time timeout torsocks toybox unbuffer unshare valgrind x86_64 xargs
    xvfb-run"""
)
_ADD_ARGUMENTS = ("xargs", "parallel", "find")
# These run a command after `run` or `exec`.
_RUNNERS = _names(
    """asdf bundle conda devbox hatch mamba micromamba mise npm pdm pipenv pipx pixi pnpm poetry
    pyenv rbenv rye uv yarn"""
)
_SHELLS = _names("ash bash csh dash fish ksh mksh rbash sh su tcsh zsh source .")
_CALL_BACK = ("mapfile", "readarray", "compgen", "complete")  # with `-C code`
_RUN_VARIABLE = re.compile(r"(\w*(PAGER|EDITOR|ASKPASS|_COMMAND)|VISUAL|GIT_EXTERNAL_DIFF)=")

# Git looks for an alias only if it has no command of that name. The last few are add-ons.
_GIT_COMMANDS = _names(
    """add am annotate apply archive bisect blame branch bugreport bundle cat-file check-attr
    check-ignore check-mailmap check-ref-format checkout checkout-index cherry cherry-pick clean
    clone column commit commit-graph commit-tree config count-objects credential describe diff
    diff-files diff-index diff-tree difftool fast-export fast-import fetch filter-branch
    for-each-ref format-patch fsck gc grep hash-object help hook index-pack init interpret-trailers
    log ls-files ls-remote ls-tree mailinfo maintenance merge merge-base merge-file merge-tree
    mergetool mktag mktree mv name-rev notes pack-objects pack-refs patch-id prune pull push
    range-diff read-tree rebase reflog remote repack replace request-pull rerere reset restore
    rev-list rev-parse revert rm shortlog show show-branch show-ref sparse-checkout stage stash
    status stripspace submodule switch symbolic-ref tag unpack-objects update-index update-ref var
    verify-commit verify-pack verify-tag version whatchanged worktree write-tree
    absorb annex cliff crypt filter-repo flow lfs send-email subtree svn"""
)
_GIT_VALUES = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_GIT_PUSHES = ("send-pack", "http-push")  # what `git push` runs
_MOVES_GIT_CONFIG = re.compile(r"(GIT_(CONFIG|DIR|COMMON_DIR)\w*|HOME|XDG_CONFIG_HOME)=")
_GIT_RUN_SETTING = re.compile(
    r"alias\..*|pager\..*|.*\.(\w*command|pager|editor|fsmonitor|external|textconv|clean|smudge)",
    re.IGNORECASE,
)
_MOST_NESTING = 4
_UNKNOWN = Word("")


def everything_run(call: Invocation, nesting: int = 0, guess: bool = False) -> Iterator[Invocation]:
    """Yields a call, and all that it may run through wrappers such as `sudo` and `sh -c`.

    `guess` says that the words may well be another program's arguments.
    """
    end_if_stopped()
    for word in call.words if not guess else ():
        if found := _RUN_VARIABLE.match(word.source):
            yield from _code(word.text and word.text[found.end() :], call, nesting)
    if not (argv := call.argv):
        return
    yield replace(call, words=argv)
    name, words = argv[0].program, argv[1:]
    texts = [word.text for word in words]
    if name in _WRAPPERS:
        yield from _wrapped(name, words, call, nesting)
    elif name in ("npx", "bunx", "uvx"):
        yield from _first_command(words, call, nesting)
    elif name in _RUNNERS and texts[:1] in (["run"], ["exec"]):
        if texts[0] == "exec" or name not in ("npm", "pnpm", "yarn"):  # or it names a script
            yield from _first_command(words[1:], call, nesting)
    elif name in _SHELLS:
        yield from _in_shell(name, words, call, nesting)
    elif name in ("eval", "trap"):
        yield from _code(None if None in texts else " ".join(filter(None, texts)), call, nesting)
    elif name == "alias":
        for text in texts:
            if text is None or "=" in text:
                yield from _code(text and f"{text.partition('=')[2]} $@", call, nesting)
    elif name in (*_CALL_BACK, "hash"):  # `hash -p /usr/bin/git g` gives git another name
        letter = "p" if name == "hash" else "C"
        for word, after in pairwise([*words, _UNKNOWN]):
            if found := re.fullmatch(rf"-\w*?{letter}(.*)", word.text or "", re.DOTALL):
                text = found[1] or after.text
                yield from _code(text and f"{text} $@", call, nesting)
    elif name == "git":
        yield from _in_git(words, call, nesting, guess)
    elif name.startswith("git-") and name[4:] in _GIT_COMMANDS:
        yield from _run((_word("git"), _word(name[4:]), *words), call, nesting)


def _wrapped(
    name: str, words: Sequence[Word], call: Invocation, nesting: int
) -> Iterator[Invocation]:
    """Yields the commands that a wrapper might run.

    Wrappers' own options vary, so the command may start at any word.
    """
    if name in ("xargs", "parallel"):
        words = (*words, _UNKNOWN)
    elif name == "find":
        first = [word.is_flag and word.source.startswith(("-exec", "-ok")) for word in words]
        words = [_UNKNOWN if w.text == "{}" else w for w in words[[*first, True].index(True) :]]
    started, takes_a_line = False, name in _TAKE_A_LINE
    for at, word in enumerate(words):
        if word.text is None and (started or re.match(r"\w+=", word.source)):
            continue
        if word.program in _WRAPPERS and word.text not in _ADD_ARGUMENTS:
            # What it wraps is among the words that follow.
            yield replace(call, words=tuple(words[at:]))
            takes_a_line |= word.program in _TAKE_A_LINE and not started
        else:
            if word.wildcards is None or not started:
                yield from _run(words[at:], call, nesting, guess=started)
            is_value = at > 0 and words[at - 1].is_flag and len(words) > at + 2
            started |= bool(re.match(r"[^\W\d][^=]*$|[./]", word.text or "")) and not is_value
        if takes_a_line and " " in (word.text or ""):
            yield from _code(re.sub(r"^(-[Sc]|--[\w-]+=)", "", word.text or ""), call, nesting)


def _first_command(words: Sequence[Word], call: Invocation, nesting: int) -> Iterator[Invocation]:
    """The command starts at the first word that is surely no option's value, or before it."""
    for at, word in enumerate(words):
        if not word.is_flag:
            yield from _run(words[at:], call, nesting)
            if not (at and words[at - 1].is_flag and words[at - 1].text != "--"):
                return


def _in_shell(
    name: str, words: Sequence[Word], call: Invocation, nesting: int
) -> Iterator[Invocation]:
    operands = [word for word in words if not word.is_flag]
    flags = [word.source for word in words if word.is_flag]
    if name in ("source", ".") and not operands:  # as at the end of `timeout 9 ruff check .`
        return
    if any(re.fullmatch(r"-(?=\w*c)\w*|--command", flag) for flag in flags):
        for operand in operands:
            yield from _code(operand.text, call, nesting)
    elif "-s" in flags or not operands or (operands[0].text or "/dev/").startswith("/dev/"):
        yield from _code(None, call, nesting)  # it runs its input


def _in_git(
    words: Sequence[Word], call: Invocation, nesting: int, guess: bool
) -> Iterator[Invocation]:
    at = 0
    while at < len(words) and words[at].is_flag:
        if words[at].text == "-c" and at + 1 < len(words):
            key, _, value = (words[at + 1].text or "").partition("=")
            yield from _git_setting(key, value, call, nesting)
        at += 2 if words[at].text in _GIT_VALUES else 1
    if at >= len(words):
        return
    command, rest = None if words[at].wildcards else words[at].text, words[at + 1 :]
    if command in _GIT_PUSHES:
        yield replace(call, words=(_word("git"), _word("push"), *rest))
    elif command not in _GIT_COMMANDS and not guess:
        yield from _in_git_alias(words[:at], command, rest, call, nesting)
    for n, (word, after) in enumerate(pairwise([*rest, _UNKNOWN]), 1):
        if command == "config":
            yield from _git_setting(word.text or "", after.text or "", call, nesting)
        elif (command, word.text) in (("submodule", "foreach"), ("bisect", "run")):
            yield from _wrapped("watch", rest[n:], call, nesting)
        elif command == "rebase" and (found := re.match(r"(-i?x|--exec=?)(.*)", word.text or "")):
            yield from _code(found[2] or after.text, call, nesting)


def _in_git_alias(
    options: Sequence[Word], name: str | None, rest: Sequence[Word], call: Invocation, nesting: int
) -> Iterator[Invocation]:
    """What a subcommand that is not git's own stands for. With no such alias, it is an add-on."""
    if name and not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9-]*", name):  # No alias is named so.
        return
    for folder in _config_folders(options, call):
        alias = call.disk.git_alias(name, folder) if name and folder else None
        if alias and alias.startswith("!"):
            arguments = (word.source or "$@" for word in rest)
            yield from _code(" ".join([alias[1:], *arguments]), call, nesting)
        elif alias != "":
            yield from _run(
                (_word("git"), *options, *_split(alias), *rest), call, nesting, not alias
            )


def _config_folders(options: Sequence[Word], call: Invocation) -> list[Path | None]:
    """Where git looks for its config, with None if the call may give it another."""
    texts = [word.text for word in options if word.text not in ("--no-pager", "-P")]
    paths = [text for text in texts[1::2] if text is not None]
    moved = any(_MOVES_GIT_CONFIG.match(word.source) for word in call.words)
    if moved or texts[::2] != ["-C"] * len(paths):
        return [None]
    return [folder and folder.joinpath(*paths) for folder in call.folders]


def _split(alias: str | None) -> list[Word]:
    try:
        return [_word(text) for text in shlex.split(alias)] if alias else [_UNKNOWN]
    except ValueError:
        return [_UNKNOWN]


def _git_setting(key: str, value: str, call: Invocation, nesting: int) -> Iterator[Invocation]:
    if value and _GIT_RUN_SETTING.fullmatch(key):
        is_gits = key.lower().startswith("alias.") and not value.startswith("!")
        yield from _code(f"git {value}" if is_gits else value.removeprefix("!"), call, nesting)


def _run(
    words: Sequence[Word], call: Invocation, nesting: int, guess: bool = False
) -> Iterator[Invocation]:
    if nesting >= _MOST_NESTING:
        return _code(None, call, nesting)
    return everything_run(replace(call, words=tuple(words)), nesting + 1, guess)


def _code(text: str | None, call: Invocation, nesting: int) -> Iterator[Invocation]:
    """All that a line of shell code may run. A redirect is a call of `<` or `>`."""
    cwd = next((folder for folder in call.folders if folder), Path("/"))
    too_deep = nesting >= _MOST_NESTING
    script = None if text is None or too_deep else parse_script(text, cwd, call.disk)
    if script is None:
        yield replace(call, words=(_UNKNOWN,))
        return
    for inner in script.calls:
        yield from everything_run(inner, nesting + 1)
    for redirect in script.redirects:
        sign = _word(">" if redirect.writes else "<")
        yield Invocation((sign, redirect.target), redirect.folders, call.disk)


def _word(text: str) -> Word:
    return Word(text, text)
