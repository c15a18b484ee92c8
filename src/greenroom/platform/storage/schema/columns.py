"""The columns and indexes that many tables have, and the marks that retention reads."""

from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.platform.storage.types import Text, Time

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def column(name: str, *args: Any, nullable: bool = False, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, nullable=nullable, **options)


def of_agent(**options: Any) -> sa.Column[str]:
    """Returns the column that has a row deleted with its agent."""
    return column("agent", Text, sa.ForeignKey("agents.slug", ondelete="CASCADE"), **options)


def end_user() -> tuple[sa.Column[str], sa.Column[bool]]:
    """Returns the columns that say whom a row is for, and whether that name was believed."""
    believed = column("user_believed", sa.Boolean, server_default=sa.false())
    return column("user", Text, nullable=True), believed


def only_where(holds: sa.ClauseElement, *columns: str | sa.Column[Any]) -> sa.Index:
    """Returns an index of some rows, which the others cost nothing."""
    return sa.Index(None, *columns, sqlite_where=holds, postgresql_where=holds)


def by_user(*then: str) -> sa.Index:
    """Returns the index that finds one end user's rows."""
    return only_where(sa.text('"user" IS NOT NULL'), "user", *then)


Kept = Literal["transcripts", "usage", "scratch"]  # as long as that setting says, or for a day


@dataclass(frozen=True)
class Expiry:
    kind: Kept
    by: sa.Column[Any]  # a time, in the table or in one that it refers to


def expires(table: sa.Table, kind: Kept, *, by: sa.Column[Any]) -> None:
    """Marks a table that grows with use, so that retention deletes its old rows."""
    table.info["expiry"] = Expiry(kind, by)


def fades(text: sa.Column[Any], *, by: sa.Column[Any]) -> None:
    """Marks a column of text, which retention clears with the transcripts while its row stays."""
    text.info["fades_by"] = by
    only_where(sa.text(f"{text.name} IS NOT NULL"), by)


def deadline() -> sa.Column[Any]:
    """Returns the column whose time, where it is set, has retention delete the row."""
    return column("expires_at", Time, nullable=True, index=True, info={"deadline": True})
