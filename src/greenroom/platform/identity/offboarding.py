"""Ends all that a person holds, and lets them back in."""

import sqlalchemy as sa
from pydantic import Field

from greenroom.platform.core.operations import Tx, changes
from greenroom.platform.core.shapes import View, some_of
from greenroom.platform.identity.key_management import keys_of, last_admin_key, remove_key
from greenroom.platform.identity.people import (
    HeldRole,
    PersonRow,
    PersonView,
    find_person,
    get_person,
)
from greenroom.platform.identity.roles import no_admin_left
from greenroom.platform.storage.database import announce
from greenroom.platform.storage.tables import audit, keys, people, roles, sign_ins
from greenroom.text import counted


class Offboarded(View):
    person: str
    sessions: int = Field(description="In the console.")
    logins: int = Field(description="At the command line.")
    keys: list[str] = Field(description="The names of those that were revoked.")
    roles: list[HeldRole]
    summary: str
    warnings: list[str]


@changes("admin")
def offboard_person(tx: Tx, name: str) -> Offboarded:
    """Ends a person's sign-ins, keys, user tokens and roles, and refuses their next sign-in."""
    row, held = find_person(tx.db, name), get_person.within(tx, name).roles
    ended = tx.db.execute(sign_ins.delete().filter_by(person=row.id).returning(sign_ins)).all()
    kinds = [each.kind for each in ended if each.expires_at > tx.now]
    theirs = keys_of(tx.db, row.id)
    for key in theirs:
        remove_key(tx, key)
    tx.db.execute(roles.delete().filter_by(holder_type="person", holder=row.id))
    since = row.offboarded_at or tx.now
    tx.db.execute(people.update().filter_by(id=row.id).values(offboarded_at=since, groups=[]))
    announce(tx.db)
    sessions, logins, names = kinds.count("session"), kinds.count("login"), [k.name for k in theirs]
    offboarded = Offboarded(
        person=row.name,
        sessions=sessions,
        logins=logins,
        keys=names,
        roles=held,
        summary=(
            f"Offboarded {row.name}. That ended {counted(sessions, 'console session')}, "
            f"{counted(logins, 'command-line login')}, {counted(len(held), 'role')} and "
            f"{counted(len(names), 'key')}{f' ({some_of(names)})' if names else ''}."
        ),
        warnings=_keys_left(tx, row),
    )
    if any(each.role == "admin" for each in held):
        offboarded.warnings += no_admin_left(tx)
        offboarded.warnings += last_admin_key(tx, theirs)
    if not row.offboarded_at:
        what = offboarded.model_dump(include={"sessions", "logins", "keys", "roles"})
        tx.audit("person.offboard", row.name, **what)
    return offboarded


@changes("admin")
def restore_person(tx: Tx, name: str) -> PersonView:
    """Lets an offboarded person sign in again. Their keys and their own roles do not come back."""
    row = find_person(tx.db, name)
    if row.offboarded_at:
        back = {"offboarded_at": None, "admitted_at": tx.now}
        tx.db.execute(people.update().filter_by(id=row.id).values(back))
        tx.db.execute(sign_ins.delete().filter_by(person=row.id))  # one that raced the offboarding
        tx.audit("person.restore", row.name)
    return get_person.within(tx, row.id)


def _keys_left(tx: Tx, row: PersonRow) -> list[str]:
    """Warns of the keys that they made and do not own, since they have seen those."""
    by_them = (audit.c.actor == row.name) & audit.c.credential.is_not(None)
    made = sa.select(audit.c.target).where(by_them, audit.c.action == "key.create")
    left = sa.select(keys.c.name).where(keys.c.id.in_(made)).order_by(keys.c.name)
    if not (names := tx.db.scalars(left).all()):
        return []
    return tx.warn(f"{row.name} made these keys for others, and they still work: {some_of(names)}.")
