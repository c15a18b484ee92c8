"""One set of documents, indexed by SQLite's FTS5 in a file that never changes.

Ranking every passage that holds a common word would cost more with each document. So the engine
finds a bounded number of candidates, and those are scored by BM25 on all the words of the query.
"""

import math
import sqlite3
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import accumulate, combinations
from pathlib import Path
from typing import NamedTuple

from greenroom.agents.problems import did_you_mean, quoted
from greenroom.text import counted
from greenroom.tools.knowledge.stems import Stemmer
from greenroom.tools.tool import ToolError

FORMAT = 1  # Raise it with any change to the schema, the passages or the stems.
TOPIC = "§"  # before a stem, in the index, for a passage that is about it
SCHEMA = """
CREATE TABLE documents (path TEXT PRIMARY KEY, first, last, pages) WITHOUT ROWID;
CREATE TABLE passages (id INTEGER PRIMARY KEY, path, page, heading, text, stems);
CREATE TABLE spread (stem TEXT PRIMARY KEY, passages) WITHOUT ROWID;
CREATE TABLE totals (passages, stems);
CREATE VIRTUAL TABLE search USING fts5(stems, content='', tokenize='ascii');
"""

_MOST_STEMS = 24  # of a query: the rarest
_RANKED = 600  # passages that the engine ranks, at most
_CANDIDATES = 40  # by rare words, and as many again by combinations
_COMBINED = 5  # The rarest words are tried in combination.
_MOST_STEPS = 8000  # through the engine's lists of passages, for all combinations together
_K1, _B = 1.2, 0.75  # BM25's usual constants, which are FTS5's too


class Hit(NamedTuple):
    path: str
    page: int
    heading: str
    text: str


class Page(NamedTuple):
    path: str
    pages: int
    text: str


class Index:
    """Reads an index. Its methods block, and raise `sqlite3.Error` if the file is spoilt."""

    def __init__(self, file: Path) -> None:
        self._db = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro&immutable=1", uri=True)

    def close(self) -> None:
        self._db.close()

    def search(self, query: str, most: int) -> list[Hit]:
        """Returns the best passages. The query is only ever words."""
        if not (spread := self._spread(query)):
            return []
        passages, length = self._db.execute("SELECT * FROM totals").fetchone()
        weights = {s: math.log(1 + (passages - n + 0.5) / (n + 0.5)) for s, n in spread.items()}
        patterns = [(f" {stem} ", weight) for stem, weight in weights.items()]

        def score(stems: str) -> float:
            stems = f" {stems.replace(' ', '  ')} "  # so that neighbours share no space
            damping = _K1 * (1 - _B + _B * stems.count(" ") / 2 * passages / length)
            counts = ((stems.count(pattern), weight) for pattern, weight in patterns)
            return sum(weight * count / (count + damping) for count, weight in counts if count)

        ids = ",".join(map(str, self._candidates(spread, weights)))
        found = self._db.execute(f"SELECT id, stems FROM passages WHERE id IN ({ids})")
        best = sorted((-score(stems), id) for id, stems in found)[:most]
        one = "SELECT path, page, heading, text FROM passages WHERE id = ?"
        return [Hit(*self._db.execute(one, [id]).fetchone()) for _, id in best]

    def read(self, path: str, page: int) -> Page:
        """Returns one page of a document. Raises `ToolError` if there is none."""
        path, first, last, pages = self._document(path)
        if page > pages:
            raise ToolError(f"{path} has {counted(pages, 'page')}.")
        texts = "SELECT text FROM passages WHERE id BETWEEN ? AND ? AND page = ? ORDER BY id"
        rows = self._db.execute(texts, (first, last, page))
        return Page(path, pages, "".join(text for (text,) in rows))

    def _spread(self, query: str) -> dict[str, int]:
        """Counts the passages that hold each of the query's stems, rarest first."""
        with closing(Stemmer()) as stemmer:
            stems = list(set(stemmer.stems(query, question=True)))
        known = f"SELECT * FROM spread WHERE stem IN ({','.join('?' * len(stems))})"
        return dict(self._db.execute(f"{known} ORDER BY passages, stem LIMIT {_MOST_STEMS}", stems))

    def _candidates(self, spread: Mapping[str, int], weights: Mapping[str, float]) -> set[int]:
        """Finds the best passages by the rare words, and those with several words at once."""
        sums = zip(spread, accumulate(spread.values()), strict=True)
        rare = [stem for stem, so_far in sums if so_far <= _RANKED]
        ranked = self._matching(" OR ".join(map(_quoted, rare)), "rank") if rare else []
        combined: set[int] = set()
        steps = 0
        for stems in _weightiest_first(weights) if len(rare) < len(spread) else ():
            found = self._matching(" AND ".join(map(_quoted, stems)), "rowid")
            if len(found) == _CANDIDATES:  # There are more, so add those that are about them.
                topics = (_quoted(TOPIC + stem) for stem in stems)
                found += self._matching(" AND ".join(topics), "rowid")
            combined.update(found)
            steps += spread[stems[0]]
            if len(combined) >= _CANDIDATES or (steps > _MOST_STEPS and (ranked or combined)):
                break
        return combined.union(ranked)

    def _matching(self, expression: str, order: str) -> list[int]:
        ids = f"SELECT rowid FROM search WHERE search MATCH ? ORDER BY {order} LIMIT {_CANDIDATES}"
        return [id for (id,) in self._db.execute(ids, [expression])]

    def _document(self, written: str) -> tuple[str, int, int, int]:
        """Finds a document by its path, which may have more or fewer folders before it."""
        wanted = unicodedata.normalize("NFC", written)
        one = "SELECT * FROM documents WHERE path = ?"
        if not (row := self._db.execute(one, [wanted]).fetchone()):
            paths = [path for (path,) in self._db.execute("SELECT path FROM documents")]
            within = sorted((path for path in paths if wanted.endswith(f"/{path}")), key=len)
            meant = within[-1:] or [path for path in paths if path.endswith(f"/{wanted}")]
            if len(meant) != 1:
                hint = did_you_mean(wanted, meant or paths[:500])
                raise ToolError(
                    f"there is no document {quoted(written)}.{hint} knowledge__search gives paths."
                )
            row = self._db.execute(one, meant).fetchone()
        return row[0], row[1], row[2], row[3]


def _weightiest_first(weights: Mapping[str, float]) -> Iterator[tuple[str, ...]]:
    stems = list(weights)[:_COMBINED]
    every = (some for size in range(len(stems), 0, -1) for some in combinations(stems, size))
    return iter(sorted(every, key=lambda some: -sum(map(weights.__getitem__, some))))


def _quoted(stem: str) -> str:
    return f'"{stem}"'  # A stem has only letters, digits and marks.
