"""Tells from a regular expression's text how much memory the `regex` package could need for it.

That package has a time limit for a match, but none that we can set on memory.
"""

import math
import re
from itertools import pairwise

_MOST_UNROLLED = 100_000  # pieces that repeats add to a pattern, as `regex` unrolls them in memory
_MOST_STEPS = 1_000_000  # that a match keeps in order to backtrack, at some 60 bytes each
_ATOM = r"\\.|\[\^?+\]?+(?:\\.|\[:\^?\w+:\]|[^\]\\])*+\]?"  # an escape, or a set of characters
_TOKEN = re.compile(
    rf"(?s)(?P<repeat>[*+?]|\{{(?P<least>\d*+)(?:,\d*+)?\}})[?+]?|(?P<comment>\(\?#[^)]*+\)?)|{_ATOM}|."
)
_VERBOSE = re.compile(r"\(\?\w*x")
_BLANK = re.compile(rf"(?s)({_ATOM})|\s|#[^\n]*")  # to a verbose pattern
_CALL = re.compile(r"\(\?(?:R|[+-]?\d|&|P[>&])")
_GROUP_ENDS = (")", r"\X", r"\R")  # The two escapes stand for groups.


def has_huge_repeats(pattern: str) -> bool:
    """Says whether compiling a pattern could fill the memory."""
    return any(_unrolls_past(len(pattern) + _MOST_UNROLLED, each) for each in _readings(pattern))


def has_recursion(pattern: str) -> bool:
    """Says whether a pattern calls itself or a group, which can fill the memory on any text."""
    return any(
        token[0] == "(" and _CALL.match(each, token.start())
        for each in _readings(pattern)
        for token in _TOKEN.finditer(each)
    )


def longest_text(pattern: str) -> float:
    """Returns how many characters a pattern may be tried on.

    Only a repeated group sets a limit, as a match keeps a record of each of its rounds.
    """
    for reading in _readings(pattern):
        tokens = [token[0] for token in _TOKEN.finditer(reading) if not token["comment"]]
        if any(one in _GROUP_ENDS and other[0] in "*+{" for one, other in pairwise(tokens)):
            return _MOST_STEPS // sum(each in _GROUP_ENDS or each[0] in "*+{?" for each in tokens)
    return math.inf


def _readings(pattern: str) -> list[str]:
    """Returns the pattern and, if it may be a verbose one, also the pattern without its blanks."""
    return [pattern, _BLANK.sub(r"\1", pattern)] if _VERBOSE.search(pattern) else [pattern]


def _unrolls_past(most: int, pattern: str) -> bool:
    groups, last = [0], 0  # the size of each open group, and of what a repeat would apply to
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(last := 0)
        elif token["repeat"]:
            last *= int((token["least"] or "0").lstrip("0")[:20] or token["repeat"] == "+")
            groups[-1] += last
        elif not token["comment"]:
            last = 1 + groups.pop() if token[0] == ")" and groups[1:] else 1
            groups[-1] += last
        if groups[-1] > most:
            return True
    return False
