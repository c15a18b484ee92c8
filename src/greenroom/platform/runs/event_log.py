"""Event logs in the database: numbered records, encrypted, and only ever appended.

A record is an event as a session's transcript spells it, or another JSON object with a `type`.
"""

import dataclasses
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, get_args

import sqlalchemy as sa
from pydantic_core import PydanticSerializationError, to_json

from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import TooLong
from greenroom.platform.metering.erasures import erased, is_erased
from greenroom.platform.runs.owners import Owner, open_to
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.tables import logs, records
from greenroom.platform.storage.types import now
from greenroom.runtime.events import Event
from greenroom.runtime.transcript import FORMAT, decode_event, encode

KEPT_FOR = timedelta(days=1)  # what a call stores only in order to go on
EVENTS = frozenset(dataclasses.fields(kind)[-1].default for kind in get_args(Event))
MAX_REFERRED_BYTES = 128 * 2**20
PAGE = 100  # records
SHORT_LOGS_DELAY_S = 0.2  # for how long they gather, to be written in one transaction
SHORT_LOGS_ROOM = 256 * 2**20  # characters that may wait for the database
_IDS_AT_ONCE = 1000


class Stored(NamedTuple):
    number: int
    document: dict[str, Any]

    @property
    def event(self) -> Event:
        return decode_event(self.document)


def open_log(db: sa.Connection, id: str, agent: str, owner: str, **columns: Any) -> None:
    row = {"id": id, "agent": agent, "owner": owner, **columns}
    db.execute(logs.insert(), row | {"format": FORMAT, "created_at": now()})


async def keep(
    platform: Platform, id: str, agent: str, owner: Owner, new: Iterable[Any], **columns: Any
) -> None:
    """Stores what a call needs in order to go on, as a log that expires."""
    columns |= {"user": owner.caller.user and owner.caller.user.name}

    def write(db: sa.Connection) -> None:
        platform.cipher.sealing_key(db)
        if not is_erased(db, columns["user"], owner.began):
            open_log(db, id, agent, owner.name, expires_at=now() + KEPT_FOR, **columns)
            append(db, platform.cipher, id, new)

    await platform.database.record(write)


class ShortLog(NamedTuple):
    """A whole log of one record, ready to be written with others."""

    row: dict[str, Any]
    kind: str
    text: str
    renews: Sequence[str]  # the logs that it goes on from, which are then kept as long
    began: datetime  # the request that it comes of


def short_log(
    id: str, agent: str, owner: Owner, record: Any, *, job: str | None, renews: Sequence[str]
) -> ShortLog:
    """Builds a log of one record.

    It expires as those of `keep` do or, if it has a job, goes with that.
    """
    user, at = owner.caller.user, now()
    row = {"id": id, "agent": agent, "owner": owner.name, "user": user and user.name, "job": job}
    times = {"created_at": at, "expires_at": None if job else at + KEPT_FOR}
    try:
        text = to_json(record).decode()  # as `encode` would, in a fraction of the time
    except (PydanticSerializationError, UnicodeError):  # at half of a surrogate pair
        text = encode(record)
    return ShortLog({**row, **times, "format": FORMAT}, record.type, text, renews, owner.began)


def write_short_logs(cipher: Cipher, db: sa.Connection, batch: Sequence[ShortLog]) -> None:
    key, rows = cipher.sealing_key(db), []
    gone = erased(db, {log.row["id"]: (log.row["user"], log.began) for log in batch})
    if not (batch := [log for log in batch if log.row["id"] not in gone]):
        return
    for log in batch:
        row = {"log": log.row["id"], "number": 1, "kind": log.kind}
        rows.append(row | {"sealed": key.seal(records.c.sealed, row, log.text)})
    db.execute(logs.insert(), [log.row for log in batch])
    db.execute(records.insert(), rows)
    renewed = sorted({id for log in batch for id in log.renews})
    for first in range(0, len(renewed), _IDS_AT_ONCE):
        those = logs.c.id.in_(renewed[first : first + _IDS_AT_ONCE])
        db.execute(logs.update().where(those).values(expires_at=now() + KEPT_FOR))


def kept_for(owner: Owner) -> sa.ColumnElement[bool]:
    """Narrows a query to an owner's logs, less those that have expired and are not yet swept."""
    kept = logs.c.expires_at.is_(None) | (logs.c.expires_at > now())
    return (logs.c.owner == owner.name) & open_to(owner.caller, logs.c.user) & kept


def append(db: sa.Connection, cipher: Cipher, log: str, new: Iterable[Any]) -> list[int]:
    """Adds dataclasses that have a `type`, and returns their numbers. Writers must take turns."""
    key, rows, first = cipher.sealing_key(db), [], last_number(db, log) + 1
    for number, record in enumerate(new, first):
        row = {"log": log, "number": number, "kind": record.type}
        rows.append(row | {"sealed": key.seal(records.c.sealed, row, encode(record))})
    if rows:
        db.execute(records.insert(), rows)
    return list(range(first, first + len(rows)))


def last_number(db: sa.Connection, log: str) -> int:
    return db.scalar(sa.select(sa.func.max(records.c.number)).filter_by(log=log)) or 0


def read(
    db: sa.Connection, cipher: Cipher, log: str, kinds: Collection[Any] = EVENTS, after: int = 0
) -> Iterator[Stored]:
    """Yields the records of these kinds in order. It holds only a page of them at a time."""
    query = _of(log, kinds).order_by(records.c.number).limit(PAGE)
    while page := _opened(db, cipher, query.where(records.c.number > after)):
        yield from page
        if len(page) < PAGE:
            return
        after = page[-1].number


def require_readable(db: sa.Connection, ids: Collection[str] | sa.Select[str]) -> None:
    """Refuses the logs that one request refers to, if they are too large to read at once."""
    size = sa.select(sa.func.sum(sa.func.length(records.c.sealed))).where(records.c.log.in_(ids))
    if (db.scalar(size) or 0) > MAX_REFERRED_BYTES:
        raise TooLong(
            f"This conversation refers to over {MAX_REFERRED_BYTES >> 20} MB that are stored. "
            "Start a new one."
        )


def read_whole(
    db: sa.Connection, cipher: Cipher, ids: Collection[str] | sa.Select[str]
) -> dict[str, list[Stored]]:
    """Reads several short logs at once."""
    query = records.select().where(records.c.log.in_(ids)).order_by(*records.primary_key)
    rows, found = db.execute(query).all(), dict[str, list[Stored]]()
    for row, text in zip(rows, cipher.open(db, records.c.sealed, rows), strict=True):
        found.setdefault(row.log, []).append(Stored(row.number, json.loads(text)))
    return found


def find(
    db: sa.Connection, cipher: Cipher, log: str, kind: str, number: int | None = None
) -> Stored | None:
    """Returns the record with that number or, with none, the last of its kind."""
    query = _of(log, [kind]).order_by(records.c.number.desc()).limit(1)
    query = query if number is None else query.filter_by(number=number)
    return next(iter(_opened(db, cipher, query)), None)


def pick(db: sa.Connection, cipher: Cipher, log: str, numbers: Collection[int]) -> list[Stored]:
    """Returns the events with these numbers, in order."""
    query = _of(log, EVENTS).where(records.c.number.in_(numbers)).order_by(records.c.number)
    return _opened(db, cipher, query) if numbers else []


def _of(log: str, kinds: Collection[Any]) -> sa.Select[*tuple[Any, ...]]:
    return records.select().filter_by(log=log).where(records.c.kind.in_(kinds))


def _opened(db: sa.Connection, cipher: Cipher, query: sa.Select[*tuple[Any, ...]]) -> list[Stored]:
    rows = db.execute(query).all()
    texts = cipher.open(db, records.c.sealed, rows) if rows else []
    return [Stored(row.number, json.loads(text)) for row, text in zip(rows, texts, strict=True)]
