"""Deletes what is older than the admin's settings keep. `columns.expires` says which rows age."""

import asyncio
import logging
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from greenroom.platform.core.settings import load_settings
from greenroom.platform.runs.deleted_runs import sweep_deleted_runs
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.files import sweep_files
from greenroom.platform.storage.schema.columns import Expiry
from greenroom.platform.storage.types import now
from greenroom.runtime.served.knowledge import FrozenKnowledge

INTERVAL_S = 600
BATCH = 1000  # rows in one transaction, so that other writers get their turns

log = logging.getLogger(__name__)


async def keep_sweeping(database: Database, knowledge: FrozenKnowledge) -> None:
    """Sweeps every ten minutes. Every process does, and two that meet find less to delete."""
    while True:
        try:
            if deleted := await sweep(database):
                log.info("Deleted what is past its retention.", extra={"deleted": deleted})
            await knowledge.sweep()
        except sa.exc.SQLAlchemyError as error:
            log.warning("Old records are not deleted yet: %s", error)
        await asyncio.sleep(INTERVAL_S)


async def sweep(database: Database) -> dict[str, int]:
    """Deletes what is past its retention, and returns how many rows went from each table."""
    settings = await database.record(load_settings)
    days = {"transcripts": settings.keep_transcripts_days, "usage": settings.keep_usage_days}
    days["scratch"] = 1
    deleted = {}
    for table in reversed(tables.metadata.sorted_tables):
        expiry: Expiry | None = table.info.get("expiry")
        if expiry and (kept := days[expiry.kind]):
            before = now() - timedelta(days=kept)
            if count := await _delete(database, table, expiry.by, before):
                deleted[table.name] = count
        for deadline in (column for column in table.columns if column.info.get("deadline")):
            if count := await _delete(database, table, deadline, now()):
                deleted[table.name] = deleted.get(table.name, 0) + count
        for text in (column for column in table.columns if "fades_by" in column.info):
            kept = days["transcripts"]
            if kept and (count := await _clear(database, text, now() - timedelta(days=kept))):
                deleted[str(text)] = count
    if count := await sweep_deleted_runs(database):
        deleted[tables.run_traces.name] = deleted.get(tables.run_traces.name, 0) + count
    if count := await sweep_files(database):
        deleted[tables.files.name] = count
    return deleted


async def _clear(database: Database, text: sa.Column[Any], before: datetime) -> int:
    key = list(text.table.primary_key)
    old = sa.select(*key).where(text.is_not(None), text.info["fades_by"] < before).limit(BATCH)
    clearing = text.table.update().where(sa.tuple_(*key).in_(old)).values({text: None})
    count = 0
    while cleared := await database.record(lambda db: db.execute(clearing).rowcount):
        count += cleared
    return count


async def _delete(
    database: Database, table: sa.Table, age: sa.Column[Any], before: datetime
) -> int:
    key = list(table.primary_key)
    source = table if age.table is table else table.join(age.table)
    oldest = sa.select(age, *key).select_from(source).where(age < before).order_by(age).limit(BATCH)

    async def delete_batch(query: sa.Select[*tuple[Any, ...]]) -> list[sa.Row[Any]]:
        rows = list(await database.read(lambda db: db.execute(query).all()))
        if rows:
            those: sa.ColumnElement[bool] = sa.tuple_(*key).in_([tuple(row[1:]) for row in rows])
            if age.table is table:  # A row may have been renewed meanwhile.
                those &= age < before
            await database.record(lambda db: db.execute(table.delete().where(those)))
        return rows

    count, query = 0, oldest
    while rows := await delete_batch(query):
        count += len(rows)
        query = oldest.where(age >= rows[-1][0])  # not through the same old parents again
    return count
