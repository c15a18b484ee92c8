"""Brings the forms of a word together, so that a question need not spell it as a document does."""

import re
import sqlite3
from collections.abc import Iterable

import regex

from greenroom.terms import pairs, terms

# Soft hyphens and joiners, and the vowel marks that Arabic and Hebrew mostly leave out.
_OPTIONAL = re.compile(
    "[\u00ad\u200c\u200d\u2060\u0640\u064b-\u065f\u0670\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u093c]"
)
# Letters that people type for one another, though Unicode does not take them apart.
_ALIKE = str.maketrans(
    dict(zip("\u0131łøđأإآىیةک\u0901", "ilod\u0627\u0627\u0627يي\u0647ك\u0902", strict=True))
    | {"æ": "ae", "œ": "oe"}
)
_SCRIPT = regex.compile(
    r"(?P<paired>.*?[\p{Hangul}\p{Lao}\p{Khmer}\p{Myanmar}])"
    r"|(?P<arabic>\p{Arabic})|(?P<indic>[\u0900-\u0dff])|(?P<inflected>[\p{Cyrillic}\p{Greek}])"
)
_HAN = regex.compile(r"\p{Han}")
_ARABIC_AFFIX = re.compile(
    "^(?:[وبكف]?ال|لل)(?=..)|(?<=\\w{3})(?:ات|ون|ين|ان|\u0647\u0627|ي\u0647|\u0647|ي)$"
)
_LAST_VOWELS = regex.compile(r"(?<=..)[\p{M}аеиоуыьэюяαεηιουω]+$")
_STEM_LETTERS = 6  # of a Cyrillic or Greek word
# Questions are full of these and manuals are not, so their rarity would pass for meaning.
_ASKING = frozenset(
    """a about am an and any are as at be been but by can could did do does for from had has have
    how i if in is it its me my of on or our please s should so t that the there this to was we
    were what when where which who why will with would you your""".split()  # noqa: SIM905
)


class Stemmer:
    """Gives the stems of texts, and remembers those of each word. Use it in one thread."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        # English is left to FTS5's own stemmer, which only a table gives access to.
        self._db = sqlite3.connect(":memory:")
        self._db.executescript(
            "CREATE VIRTUAL TABLE words USING fts5(word, content='', tokenize='porter ascii');"
            "CREATE VIRTUAL TABLE stems USING fts5vocab(words, instance);"
        )

    def stems(self, text: str, *, question: bool = False) -> list[str]:
        """Returns the stems of a text's words.

        A question loses its English filler words, unless it has no others.
        """
        words = terms(_OPTIONAL.sub("", text))
        if question:
            words = [word for word in words if word not in _ASKING] or words
        if new := set(words).difference(self._known):
            self._learn(new)
        return " ".join(map(self._known.__getitem__, words)).split()

    def close(self) -> None:
        self._db.close()

    def _learn(self, words: Iterable[str]) -> None:
        english = []
        for word in words:
            plain = word.translate(_ALIKE)
            self._known[word] = plain if plain.isascii() else _stems_in_its_script(plain)
            if plain.isascii() and plain.isalpha():
                english.append(word)
        row = " ".join(self._known[word] for word in english)
        self._db.execute("INSERT INTO words (rowid, word) VALUES (1, ?)", [row])
        for place, stem in self._db.execute("SELECT offset, term FROM stems").fetchall():
            self._known[english[place]] = stem
        self._db.rollback()


def _stems_in_its_script(word: str) -> str:
    match (script := _SCRIPT.match(word)) and script.lastgroup:
        case "paired":  # Korean joins particles to a word, and the others have no spaces.
            return " ".join(pairs(word))
        case "arabic":
            return _ARABIC_AFFIX.sub("", word)
        case "indic":
            return _LAST_VOWELS.sub("", word)
        case "inflected":
            return _LAST_VOWELS.sub("", word)[:_STEM_LETTERS]
    # One Han character is often a word, so it counts beside the pair.
    return " ".join([word, *_HAN.findall(word)]) if len(word) == 2 else word
