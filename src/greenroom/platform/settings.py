"""Choices of the admin that hold for the whole platform."""

import sqlalchemy as sa
from pydantic import Field

from greenroom.platform.operations import Tx, changes, reads
from greenroom.platform.shapes import Input
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import upsert


class Settings(Input):
    keep_production_text: bool = False
    # Null keeps them for ever. Usage lasts at least a month, since monthly budgets count from it.
    keep_transcripts_days: int | None = Field(default=None, ge=1, le=36_500)
    keep_usage_days: int | None = Field(default=None, ge=32, le=36_500)


def load_settings(db: sa.Connection) -> Settings:
    rows = db.execute(
        tables.settings.select().where(tables.settings.c.name.in_(Settings.model_fields))
    )
    return Settings.model_validate({row.name: row.value for row in rows})


@reads("admin")
def get_settings(tx: Tx) -> Settings:
    return load_settings(tx.db)


@changes("admin")
def put_settings(tx: Tx, settings: Settings) -> Settings:
    """Changes the fields that were given."""
    given = settings.model_dump(mode="json", exclude_unset=True)
    upsert(tx.db, tables.settings, [{"name": k, "value": v} for k, v in given.items()])
    tx.audit("settings.put", "settings", **given)
    return load_settings(tx.db)
