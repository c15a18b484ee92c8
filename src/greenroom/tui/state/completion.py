"""What can complete the word before the cursor: a command, or a file."""

import heapq
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from greenroom.text import folded

_MOST_FILES = 50
_MENTION = re.compile(r"(?:^|\s)(@\S*)\Z")


@dataclass(frozen=True)
class Completion:
    text: str  # takes the place of the word
    detail: str = ""


def word_to_complete(before_cursor: str) -> str:
    if re.fullmatch(r"/[^\s/]*", before_cursor):
        return before_cursor
    found = _MENTION.search(before_cursor[-300:])
    return found[1] if found else ""


def complete_command(word: str, summaries: Mapping[str, str]) -> list[Completion]:
    typed = word[1:].lower()
    names = [name for name in summaries if typed in name.lower()]
    names.sort(key=lambda name: (name != typed, not name.startswith(typed)))
    return [Completion(f"/{name}", summaries[name]) for name in names]


def complete_file(word: str, paths: Iterable[str]) -> list[Completion]:
    """Finds the files that match what was typed.

    The letters must come in order. A match in the file's own name ranks first.
    """
    typed = folded(word[1:])
    # Possessive, so that a long path is read once.
    in_order = re.compile("".join(f"[^{c}]*+{c}" for c in map(re.escape, typed)))

    def rank(path: str) -> tuple[bool, bool, bool, bool, int, str]:
        lower = folded(path)
        name = lower.rpartition("/")[2]
        misses = (not name.startswith(typed), typed not in name, typed not in lower)
        return *misses, path.startswith("."), len(path), path

    found = heapq.nsmallest(_MOST_FILES, (p for p in paths if in_order.match(folded(p))), rank)
    return [Completion(f'@"{path}"' if re.search(r"\s", path) else f"@{path}") for path in found]
