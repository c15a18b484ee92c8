"""Matches `Bash(...)` patterns: strictly to allow a call, and widely to deny one."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath

from greenroom.policy.read_only_commands import COMMANDS
from greenroom.policy.script import Invocation
from greenroom.policy.words import Word
from greenroom.threads import end_if_stopped

_RULE_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\S)+""", re.DOTALL)
_HARMLESS_WRAPPERS = re.compile(
    r"(timeout\0[0-9.]+[smhd]?\0|time\0|nohup\0|nice\0(-n\0[0-9]+\0)?)+(?=[^-])"
)
_ABOUT_COMMANDS = (*COMMANDS, "git", "man", "info", "tldr", "type")  # they run none that they name


@dataclass(frozen=True, slots=True)
class _Pattern:
    words: tuple[Word, ...]
    open_ended: bool


@lru_cache(4096)
def _pattern(text: str, home: str) -> _Pattern:
    words = [Word.read(word, home) for word in _RULE_WORD.findall(text.removesuffix(":*"))]
    if words[-1].source == "*":
        return _Pattern(tuple(words[:-1]), True)
    # `git diff*` goes on to any arguments. `mkdir runs/*` takes only more such paths.
    last = words[-1].wildcards or ""
    return _Pattern(tuple(words), text.endswith(":*") or (last.endswith("*") and "/" not in last))


def allows(pattern: str, call: Invocation) -> bool:
    end_if_stopped()
    if pattern == str(call):
        return True
    rule = _pattern(pattern, call.disk.home)
    return _fits(rule, call.words) or (rule.open_ended and _fits(rule, _unwrapped(call.words)))


def _fits(rule: _Pattern, words: Sequence[Word]) -> bool:
    """Matches a command's words against a rule's.

    Between words, `*` stands for one and `**` for one or more. A last wildcard may repeat.
    """
    wanted, matched = rule.words, {0}
    for word in words:
        if rule.open_ended and len(wanted) in matched:
            return True
        last = {n for n in matched if n == len(wanted) and wanted[-1].wildcards}
        # Not over options before a subcommand: with `git -c`, they could run anything.
        spans = 1 if len(words) > 1 and not words[1].is_flag else 2
        stars = {n for n in matched if n > spans and wanted[n - 1].source == "**"}
        again = {n for n in last | stars if _is(wanted[n - 1], word)}
        matched = again | {n + 1 for n in matched if n < len(wanted) and _is(wanted[n], word)}
    return len(wanted) in matched


def _unwrapped(words: tuple[Word, ...]) -> tuple[Word, ...]:
    """Drops the wrappers that change only when or how long a command runs."""
    line = "".join(f"{word.source}\0" for word in words)
    found = _HARMLESS_WRAPPERS.match(line)
    return words[found[0].count("\0") :] if found else words


def _is(wanted: Word, word: Word) -> bool:
    if word.text is None:
        return False
    if wanted.wildcards is None:
        return word.text == wanted.text
    climbs = word.text.split("/").count("..") > wanted.wildcards.split("/").count("..")
    return fnmatchcase(word.text, wanted.wildcards) and not climbs


def pattern_for(call: Invocation) -> str | None:
    """The narrowest pattern that allows a call."""
    if "*" not in str(call) and "?" not in str(call):
        return str(call) or None
    texts = [word.text for word in call.words if word.text is not None]
    return shlex.join(texts) if len(texts) == len(call.words) else None


def might_run(pattern: str, call: Invocation) -> bool:
    """Whether a pattern might match, whatever the folder, options' order and unknown values."""
    end_if_stopped()
    rule, argv = _pattern(pattern, call.disk.home), call.words
    if not rule.words or fnmatchcase(" ".join(word.text or "" for word in argv), pattern):
        return True
    if argv[0].text is None or argv[0].wildcards:
        return True
    if not _may_be(_program(rule.words[0]), _program(argv[0])):
        return False
    flags = [word for word in rule.words[1:] if word.is_flag]
    operands = [word for word in rule.words[1:] if not word.is_flag]
    open_ended = rule.open_ended or bool(rule.words[-1].wildcards)
    return all(_may_have(flag, argv[1:]) for flag in flags) and _may_follow(
        operands, argv[1:], open_ended
    )


def might_wrap(pattern: str, call: Invocation) -> bool:
    """Whether an unknown program's arguments spell a command and its subcommand, as `x git push`.

    One word alone would say too little: `docker rm` does not run `rm`.
    """
    wanted, argv = _pattern(pattern, call.disk.home).words, call.argv
    if len(wanted) < 2 or not re.match(r"[a-z][\w-]*$", wanted[1].source):
        return False
    return argv[0].program not in _ABOUT_COMMANDS and any(
        word.program == wanted[0].program
        and after.text is not None
        and might_run(pattern, replace(call, words=argv[at:]))
        for at, (word, after) in enumerate(pairwise(argv))
    )


def _program(word: Word) -> Word:
    name = word.program
    return Word(name, name, name if word.wildcards else None)


def _may_be(wanted: Word, word: Word) -> bool:
    if word.text is None:
        return True
    text = wanted.source if wanted.text is None else wanted.text
    return (
        word.text == text
        or ("/" in word.text + text and PurePosixPath(word.text) == PurePosixPath(text))
        or bool(wanted.wildcards and fnmatchcase(word.text, wanted.wildcards))
        or bool(word.wildcards and fnmatchcase(text, word.wildcards))
    )


def _may_have(flag: Word, words: Sequence[Word]) -> bool:
    texts = [word.text or "" for word in words]
    if any(_may_be(flag, word) for word in words) or flag.text in [t.split("=")[0] for t in texts]:
        return True
    letters = "".join(text for text in texts if re.fullmatch(r"-\w+", text))
    return bool(re.fullmatch(r"-\w+", flag.source)) and set(flag.source) <= set(letters)


def _may_follow(wanted: Sequence[Word], words: Sequence[Word], open_ended: bool) -> bool:
    """Whether the operands may be these, when any word after a flag may be that flag's value."""
    matched, after_flag = {0}, False
    for word in words:
        if open_ended and len(wanted) in matched:
            return True
        if word.text is None:
            return True
        skipped = matched if after_flag or word.is_flag else set()
        stars = {n for n in matched if n and wanted[n - 1].source in ("*", "**")}
        taken = {n + 1 for n in matched if n < len(wanted) and _may_be(wanted[n], word)}
        matched, after_flag = skipped | stars | taken, word.is_flag
    return len(wanted) in matched
