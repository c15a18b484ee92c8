"""What the requests and answers of all platform functions have in common."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from greenroom.agents.spec.fields import NAME_PATTERN, NUMERIC, Section, matching
from greenroom.platform.storage.types import MAX_INTEGER

VersionNumber = Annotated[int, Field(ge=1, le=MAX_INTEGER), NUMERIC]
EntryName = Annotated[str, matching(NAME_PATTERN, "up to 100 letters, digits, '.', '_' and '-'")]
Query = TypeVar("Query", bound=sa.Select[*tuple[Any, ...]])


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range.") from None


UtcTime = Annotated[datetime, AfterValidator(_in_utc)]


class Input(Section):
    """Describes a request. `agents.spec.validate.validate` checks one, in words for a person."""

    model_config = ConfigDict(hide_input_in_errors=True, defer_build=False)


class View(BaseModel):
    """Describes an answer. It can be made from a row, and shows only the fields it declares."""

    model_config = ConfigDict(from_attributes=True)


class Saved(View):
    name: str
    action: Literal["created", "updated", "unchanged"]
    warnings: list[str] = []


class Deleted(View):
    deleted: str
    warnings: list[str] = []


class Page(BaseModel):
    limit: int = Field(default=100, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=MAX_INTEGER)

    def of(self, query: Query) -> Query:
        return query.limit(self.limit).offset(self.offset)

    def matching(self, table: sa.FromClause) -> list[sa.ColumnElement[bool]]:
        """Returns a condition for each field of a subclass that was given and names a column."""
        given = self.model_dump(exclude_none=True)
        return [table.c[name] == value for name, value in given.items() if name in table.c]


def some_of(names: Sequence[str], most: int = 10) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def same_json(a: Any, b: Any) -> bool:
    """Compares two values as JSON, so that `true` is not 1."""
    return json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)
