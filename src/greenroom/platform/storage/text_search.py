"""Searches notes and runs with the database's own engine: FTS5 on SQLite, GIN on PostgreSQL.

SQLAlchemy cannot declare the first, so the migrations make both by hand.
"""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSQUERY

from greenroom.platform.storage.tables import notes, run_texts, runs
from greenroom.terms import terms

_NOTES, _RUNS = "notes_search", "run_texts_search"
_MOST_WORDS = 64  # of a query
_MOST_CHARACTERS = 200_000  # of one run's terms, which is within what PostgreSQL takes


def is_declared(name: str | None, kind: str, parents: object) -> bool:
    """Keeps Alembic from dropping the indexes, and the tables in which FTS5 keeps them."""
    return not (name or "").startswith((_NOTES, _RUNS))


def notes_matching(db: sa.Connection, query: str) -> sa.Select[*tuple[Any, ...]]:
    """Selects the notes with any word of the query, best first. A long word is a prefix too."""
    words, newest = _words(query), notes.c.id.desc()
    if not words:
        return notes.select().where(sa.false())
    if db.dialect.name == "sqlite":
        index = _fts(_NOTES)
        wanted = " OR ".join(f'"{word}"' + "*" * _is_long(word) for word in words)
        found = notes.select().join(index, index.c.rowid == notes.c.id)
        return found.where(index.c.terms.match(wanted)).order_by(index.c.rank, newest)
    english: sa.ColumnElement[str] = sa.literal_column("'english'")  # as the index has it
    vector = sa.func.to_tsvector(english, notes.c.terms)
    any_word = sa.func.to_tsquery(english, " | ".join(w + ":*" * _is_long(w) for w in words))
    found = notes.select().where(vector.bool_op("@@")(any_word))
    return found.order_by(sa.func.ts_rank(vector, any_word).desc(), newest)


def run_terms(texts: Iterable[str]) -> str:
    """Returns what is indexed of a run: each word once."""
    return " ".join(dict.fromkeys(terms(" ".join(texts))))[:_MOST_CHARACTERS].rstrip()


def runs_matching(db: sa.Connection, query: str) -> sa.ColumnElement[bool]:
    """Narrows `runs` to those with every word of the query. A long word is a prefix too.

    No word is stemmed or passed over, so both databases find the same runs.
    """
    # One character of a script with no spaces is the first of a pair.
    starts = {w: _is_long(w) or (len(w) == 1 and not w.isascii()) for w in _words(query)}
    if not starts:
        return sa.false()
    if db.dialect.name == "sqlite":
        index, wanted = _fts(_RUNS), " ".join(f'"{w}"' + "*" * starts[w] for w in starts)
        rows = sa.select(index.c.rowid).where(index.c[_RUNS].match(wanted))
        holds: sa.ColumnElement[bool] = run_texts.c.number.in_(rows)
    else:
        words = sa.func.string_to_array(run_texts.c.terms, sa.literal_column("' '"))
        wanted = " & ".join(f"'{w}'" + ":*" * starts[w] for w in starts)
        holds = sa.func.array_to_tsvector(words).bool_op("@@")(sa.cast(wanted, TSQUERY))
    return runs.c.id.in_(sa.select(run_texts.c.id).where(holds).correlate(None))


def forget_deleted(db: sa.Connection) -> None:
    """Removes the words of deleted rows from FTS5, which otherwise only marks them as gone."""
    for name in (_NOTES, _RUNS) if db.dialect.name == "sqlite" else ():
        db.execute(_fts(name).insert().values({name: "optimize"}))


def _fts(name: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, ("rowid", "rank", "terms", name)))


def _words(query: str) -> list[str]:
    return [*dict.fromkeys(terms(query))][:_MOST_WORDS]


def _is_long(word: str) -> bool:
    return len(word) >= 4 and word.isalpha()
