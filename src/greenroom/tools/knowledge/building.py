"""Writes an index. It runs as a process of its own, since minutes of Python would stall a server.

It reads pickled lists of paths and contents from standard input, up to an empty list.
"""

import os
import pickle
import signal
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing

from greenroom.agents.documents import markup_of, text_of
from greenroom.tools.knowledge.index import SCHEMA, TOPIC
from greenroom.tools.knowledge.passages import Passage, passages_of
from greenroom.tools.knowledge.stems import Stemmer

PAGE_BYTES = 6000
_MOST_CPU_S = 1800
_HEADING_WEIGHT = 2  # A word of the path or of a heading counts so many times.
_TOPIC_COUNT = 3  # A passage that says a word so often is about it.


def build(file: str, documents: Iterable[tuple[str, bytes]]) -> None:
    with closing(sqlite3.connect(file)) as db, closing(Stemmer()) as stemmer:
        db.executescript(f"PRAGMA journal_mode = OFF; {SCHEMA}")  # A draft is whole or unused.
        spread: Counter[str] = Counter()
        id = length = 0
        for path, data in documents:
            markup, text = markup_of(path), text_of(path, data)
            if markup is None or text is None:
                continue
            first, page, name = id + 1, 1, stemmer.stems(os.path.splitext(path)[0])
            for page, passage in _paged(passages_of(text, markup)):
                id += 1
                named = name + stemmer.stems(" ".join(passage.headings))
                stems = named * _HEADING_WEIGHT + stemmer.stems(passage.text)
                counts = Counter(stems)
                topics = {*named, *(stem for stem, n in counts.items() if n >= _TOPIC_COUNT)}
                spread.update(counts.keys())
                length += len(stems)
                heading, joined = " > ".join(passage.headings), " ".join(stems)
                row = id, path, page, heading, passage.text, joined
                db.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?)", row)
                marked = " ".join([joined, *(TOPIC + stem for stem in topics)])
                db.execute("INSERT INTO search (rowid, stems) VALUES (?, ?)", (id, marked))
            db.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", (path, first, id, page))
        db.executemany("INSERT INTO spread VALUES (?, ?)", sorted(spread.items()))
        db.execute("INSERT INTO totals VALUES (?, ?)", (id, length))
        db.execute("INSERT INTO search (search) VALUES ('optimize')")
        db.commit()


def _paged(passages: Iterable[Passage]) -> Iterator[tuple[int, Passage]]:
    page, filled = 1, 0
    for passage in passages:
        if filled + (size := len(passage.text.encode())) > PAGE_BYTES:
            page, filled = page + 1, 0
        filled += size
        yield page, passage


def _received() -> Iterator[tuple[str, bytes]]:
    while batch := pickle.load(sys.stdin.buffer):
        yield from batch


if __name__ == "__main__":
    os.nice(5)
    signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_S)  # Its signal ends the process.
    build(sys.argv[1], _received())
