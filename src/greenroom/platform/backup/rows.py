"""Which tables a backup holds, and their rows as JSON that either database takes back."""

import base64
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from greenroom.platform.storage.migrate import upgrade

_Convert = Callable[[Any], Any]
# What JSON has no type for: the way out, and the way back.
_CONVERSIONS: list[tuple[type[Any], _Convert, _Convert]] = [
    (sa.DateTime, datetime.isoformat, datetime.fromisoformat),
    (sa.Date, date.isoformat, date.fromisoformat),
    (sa.LargeBinary, lambda data: base64.b64encode(data).decode(), base64.b64decode),
]


def tables_at(db: sa.Connection, revision: str) -> list[sa.Table]:
    """Lists the tables that the migrations up to `revision` make, each after those it refers to.

    So a new table needs no line here, and a neighbour's tables in the same database stay out.
    """
    engine = sa.create_engine("sqlite://")
    with engine.begin() as scratch:
        upgrade(scratch, revision)
        listed = scratch.exec_driver_sql("PRAGMA main.table_list").all()
    engine.dispose()
    # A search index is virtual, and is filled again as its table is.
    made = {row.name for row in listed if row.type == "table"} - {"alembic_version"}
    metadata = sa.MetaData()
    metadata.reflect(db, only=sorted(name for name in made if not name.startswith("sqlite_")))
    return metadata.sorted_tables


def stored_columns(table: sa.Table) -> list[str]:
    return [str(column.name) for column in table.columns if column.computed is None]


def batch_size(table: sa.Table) -> int:
    """Says how many rows to hold in memory at once. One with a file in it may have 20 MB."""
    if any(isinstance(column.type, sa.LargeBinary) for column in table.columns):
        return 10
    return 100 if "sealed" in table.columns else 1000  # It may be a piece of a job's workspace.


def read_rows(db: sa.Connection, table: sa.Table) -> Iterator[list[Any]]:
    columns = [table.c[name] for name in stored_columns(table)]
    # JSON travels as its text, which keeps NULL apart from 'null'.
    selected = [c.cast(sa.Text) if isinstance(c.type, sa.JSON) else c for c in columns]
    query = sa.select(*selected).order_by(*table.primary_key)
    convert = _converter(columns, back=False)
    return map(convert, db.execute(query.execution_options(yield_per=batch_size(table))))


def insert_rows(
    db: sa.Connection, table: sa.Table, names: Sequence[str], rows: Sequence[Sequence[Any]]
) -> None:
    columns = [table.c[name] for name in names]
    as_text = (sa.column(c.name, None if isinstance(c.type, sa.JSON) else c.type) for c in columns)
    convert = _converter(columns, back=True)
    values = [dict(zip(names, convert(row), strict=True)) for row in rows]
    db.execute(sa.table(table.name, *as_text).insert(), values)


def resume_counting(db: sa.Connection, table: sa.Table) -> None:
    """Moves PostgreSQL's sequence past the rows that brought their own numbers."""
    if db.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        db.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))


def _converter(columns: Sequence[sa.Column[Any]], *, back: bool) -> _Convert:
    special = [
        (index, load if back else dump)
        for index, column in enumerate(columns)
        for kind, dump, load in _CONVERSIONS
        if isinstance(column.type, kind)
    ]

    def convert(row: Sequence[Any]) -> list[Any]:
        values = list(row)
        for index, change in special:
            if values[index] is not None:
                values[index] = change(values[index])
        return values

    return convert
