"""Runs that never ran, stored as a server stores them, and a search of all that is stored."""

import json
from functools import partial

import sqlalchemy as sa

from greenroom.models.usage import Usage
from greenroom.platform.metering.meter import RunRecord, write_records
from greenroom.platform.storage import tables
from greenroom.platform.storage.batches import BATCH
from greenroom.platform.storage.types import Sealed


def as_record(row):
    unset = {"user": None, "user_believed": False, "part_of": None}
    row = unset | {"failed": row["status"] == "error"} | row
    row["day"] = row["started_at"].date().isoformat()
    used = Usage(row["tokens_in"], row["tokens_out"], cost_usd=row["cost_usd"])
    return RunRecord(row, {}, {(row["agent"], row["model"]): used})


def record(platform, rows, writer=1):
    """Stores rows of `runs`, with their totals."""
    records = [as_record(row) for row in sorted(rows, key=lambda row: row["started_at"])]
    for start in range(0, len(records), 10 * BATCH):
        write = partial(write_records, writer, batch=records[start : start + 10 * BATCH])
        platform.run(platform.core.database.record(write))


def tables_with(platform, marker):
    """Names each table of the database that holds a marker, be it encrypted or in an index."""
    core = platform.core

    def holds(db, name):
        rows = db.execute(sa.text(f"SELECT * FROM {name}")).all()
        texts = [repr([*row]) for row in rows]
        if (table := tables.metadata.tables.get(name)) is not None:
            for sealed in (column for column in table.c if isinstance(column.type, Sealed)):
                texts += core.cipher.open(db, sealed, db.execute(table.select()).all())
        return marker.lower() in json.dumps(texts).lower()

    def scan(db):
        inspector = sa.inspect(db)
        schemas = set(inspector.get_schema_names()) - {"information_schema", "main", "public"}
        names = inspector.get_table_names()
        names += [f"{each}.{name}" for each in schemas for name in inspector.get_table_names(each)]
        return {name for name in names if holds(db, name)}

    platform.run(core.meter.flush())
    platform.run(core.short_logs.flush())
    return platform.run(core.database.read(scan))
