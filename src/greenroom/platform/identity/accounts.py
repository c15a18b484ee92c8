"""Finds or adds the person whose account at the identity provider has just signed in."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import sqlalchemy as sa

from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import audit_entry
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Forbidden
from greenroom.platform.identity.people import (
    PersonRow,
    load_person,
    new_row,
    plain_name,
    taken_names,
)
from greenroom.platform.storage.database import insert_new, wait_for_changes
from greenroom.platform.storage.tables import audit, people
from greenroom.platform.storage.types import now
from greenroom.text import folded


@dataclass(frozen=True)
class Account:
    """Holds what the provider says of someone. Only the first two fields tell who that is."""

    issuer: str
    subject: str
    name: str
    email: str  # empty unless the provider has verified it
    groups: list[str]


async def admit(platform: Platform, account: Account) -> str:
    """Returns the id of the account's person, whose groups are now the account's."""
    row = await platform.database.record(lambda db: _person_of(db, account))
    if row.groups != account.groups:  # Only this changes anybody's rights, and so empties caches.
        await platform.database.change(lambda db: _regroup(db, row, account.groups))
    return str(row.id)


def _person_of(db: sa.Connection, account: Account) -> PersonRow:
    identity = {"issuer": account.issuer, "subject": account.subject}
    while not (row := db.execute(people.select().filter_by(**identity)).first()):
        _join(db, account, identity)  # Another replica may take the name, or add them, first.
    _require_active(row)
    seen = {"signed_in_at": now(), "email": account.email or row.email}
    db.execute(people.update().filter_by(id=row.id).values(seen))
    return row


def _join(db: sa.Connection, account: Account, identity: dict[str, str]) -> None:
    """Gives a new account to the person who was added for it, or else to a new one."""
    wait_for_changes(db)  # so that its audit entry is in order with theirs
    same_email = people.select().filter_by(email=account.email)
    known = db.execute(same_email).all() if account.email else ()
    for row in known:  # A new account is no way back in.
        _require_active(row)
    if expected := next((row for row in known if row.subject is None), None):
        id = expected.id
        db.execute(people.update().filter_by(id=id, subject=None).values(identity))
    else:
        # Nothing is cached of a new person, so their groups need no change.
        new = new_row(_free_name(db, account.name), now()) | {"groups": account.groups}
        id = new["id"]
        insert_new(db, people, new | identity)
    if joined := db.execute(people.select().filter_by(id=id, **identity)).first():
        _audit(db, joined, "person.join", {}, {**identity, "groups": joined.groups})


def _regroup(db: sa.Connection, row: PersonRow, groups: list[str]) -> None:
    db.execute(people.update().filter_by(id=row.id).values(groups=groups))
    _audit(db, row, "person.groups", {"groups": row.groups}, {"groups": groups})


def _audit(db: sa.Connection, row: PersonRow, action: str, *sides: dict[str, Any]) -> None:
    who = replace(load_person(db, row.id), credential="identity provider")
    db.execute(audit.insert(), audit_entry(who, now(), action, row.name, changed(*sides)))


def _require_active(row: PersonRow) -> None:
    if row.offboarded_at:
        raise Forbidden(f"{row.name} was offboarded from this server. An admin can undo that.")


def _free_name(db: sa.Connection, wanted: str) -> str:
    name, taken = plain_name(wanted[:100]) or "person", taken_names(db)
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(each for each in names if folded(each) not in taken)
