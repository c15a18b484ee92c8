"""Searches notes with the database's own engine: FTS5 on SQLite, a GIN index on PostgreSQL.

SQLAlchemy cannot declare the first, so the migration that adds the notes makes both by hand.
"""

from typing import Any

import sqlalchemy as sa

from greenroom.platform.storage.tables import notes
from greenroom.terms import terms

_INDEX = "notes_search"
_MOST_WORDS = 64  # of a query


def is_declared(name: str | None, kind: str, parents: object) -> bool:
    """Keeps Alembic from dropping the index, and the tables in which FTS5 keeps it."""
    return not (name or "").startswith(_INDEX)


def notes_matching(db: sa.Connection, query: str) -> sa.Select[*tuple[Any, ...]]:
    """Selects the notes with any word of the query, best first. A long word is a prefix too."""
    words = [*dict.fromkeys(terms(query))][:_MOST_WORDS]
    newest = notes.c.id.desc()
    if not words:
        return notes.select().where(sa.false())
    if db.dialect.name == "sqlite":
        index = sa.table(_INDEX, sa.column("rowid"), sa.column("rank"), sa.column("terms"))
        wanted = " OR ".join(f'"{word}"' + "*" * _is_long(word) for word in words)
        found = notes.select().join(index, index.c.rowid == notes.c.id)
        return found.where(index.c.terms.match(wanted)).order_by(index.c.rank, newest)
    english: sa.ColumnElement[str] = sa.literal_column("'english'")  # as the index has it
    vector = sa.func.to_tsvector(english, notes.c.terms)
    any_word = sa.func.to_tsquery(english, " | ".join(w + ":*" * _is_long(w) for w in words))
    found = notes.select().where(vector.bool_op("@@")(any_word))
    return found.order_by(sa.func.ts_rank(vector, any_word).desc(), newest)


def _is_long(word: str) -> bool:
    return len(word) >= 4 and word.isalpha()
