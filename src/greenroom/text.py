"""Text from a model, a tool or a file, made safe to show."""

import re
import unicodedata
from itertools import pairwise
from typing import Literal

LONG_TEXT = 100_000  # characters. A scan of more leaves the event loop.

# Every control character but tab and newline, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Letters, marks and symbols that draw nothing.
_DRAWS_NOTHING = (
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_ACCENTS = re.compile("[\u0300-\u036f]")
_MOST_MARKS = 100  # in a row. Unicode's own limit for text that is safe to stream is 30.
_MAYBE_MARKS = rf"(?:[^\w\x00-\x7f]|[\uff9e\uff9f]){{1,{_MOST_MARKS}}}"


def is_unseen(character: str) -> bool:
    """Says whether a reader could miss a character, or take it for a plain space."""
    return not character.isprintable() or bool(re.match(_DRAWS_NOTHING, character))


def printable(text: str) -> str:
    """Shows escape codes as text, so that they cannot move the cursor or hide a command."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 100) -> str:
    """Shortens a text to its beginning, with each run of white space as one space."""
    line = " ".join(text[: limit * 10].split())
    return printable(line if len(line) <= limit else f"{line[: limit - 1]}…")


def escaped_line(text: str) -> str:
    """Escapes a whole text, line breaks too: with them a file could forge or hide output."""
    return printable(text).replace("\n", "\\n")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def normalized(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """Normalizes text in linear time. Python sorts a run of marks in quadratic time."""
    if len(text) <= _MOST_MARKS or text.isascii():
        return unicodedata.normalize(form, text)
    cuts = (run.end() for run in re.finditer(_MAYBE_MARKS, text) if len(run[0]) == _MOST_MARKS)
    pieces = pairwise([0, *cuts, len(text)])
    return "".join(unicodedata.normalize(form, text[start:end]) for start, end in pieces)


def folded(text: str) -> str:
    """Drops case and accents, so that `equipe` finds `Équipe`. Stored indexes hold the result."""
    bare = _ACCENTS.sub("", normalized("NFKD", text).casefold())
    return normalized("NFC", bare)


def slugify(name: str) -> str:
    """Makes `relatorio-q-a` of `Relatório Q&A`, and nothing of a name with no Latin character."""
    letters = normalized("NFKD", name.casefold())
    bare = "".join(char for char in letters if not unicodedata.combining(char))
    return re.sub(r"[^a-z0-9]+", "-", bare).strip("-")[:60].rstrip("-")


def percent(share: float) -> str:
    """Writes a share to a tenth of a percent. Only all is 100%, and only none is 0%."""
    return f"{min(max(round(share * 100, 1), 0.1), 99.9) if 0 < share < 1 else share * 100:g}%"
