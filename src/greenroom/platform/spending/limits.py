"""What budgets and rate limits share: naming a scope, saving one row for it, and deleting that."""

import secrets
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Cause, Problem, did_you_mean
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.shapes import Deleted, Input, View
from greenroom.platform.errors import Conflict, Invalid, NotFound
from greenroom.platform.identity.key_management import find_key
from greenroom.platform.identity.keys import FROM_ENVIRONMENT
from greenroom.platform.metering.rules import COMPANY, Scope, ScopeType
from greenroom.platform.storage.tables import agents, keys
from greenroom.platform.storage.teams import known_teams, team_named


class NewLimit(Input):
    scope_type: ScopeType
    scope: str = Field(
        default="",
        max_length=200,
        description="A team, an agent's slug, or a key's id or name. Empty for the company.",
    )


class Limit(View):
    id: str
    scope_type: ScopeType
    scope: str
    key_name: str | None = Field(description="For a key that has not been revoked.")
    warnings: list[str] = Field(default_factory=list)

    @property
    def target(self) -> str:
        return Scope(self.scope_type, self.scope).target


def listing(table: sa.Table) -> sa.Select[*tuple[Any, ...]]:
    row = table.c
    its_key = sa.and_(row.scope_type == "key", row.scope == keys.c.id)
    query = sa.select(table, keys.c.name.label("key_name")).outerjoin(keys, its_key)
    return query.order_by(row.scope_type != "company", row.scope_type, row.scope, row.window)


def save(tx: Tx, table: sa.Table, kind: str, new: NewLimit, **at_first: Any) -> sa.Row[Any]:
    """Saves a limit. A scope has one row for each window, so saving again changes that row."""
    scope = _scope_of(tx, new)
    values = new.model_dump() | {"scope": scope.name}
    identity = _identity(table, values)
    old = tx.db.execute(table.select().where(*identity)).first()
    if old is None:
        id = f"{kind.partition('_')[0]}_{secrets.token_hex(6)}"
        tx.db.execute(table.insert().values(id=id, **values, **at_first))
        tx.audit(f"{kind}.create", scope.target, id=id, **values, **changed({}, _terms(values)))
    elif was := {name: old._mapping[name] for name in values if old._mapping[name] != values[name]}:
        tx.db.execute(table.update().where(*identity).values(values))
        tx.audit(
            f"{kind}.update",
            scope.target,
            id=old.id,
            **values,
            was=was,
            **changed(values | was, values),
        )
    return tx.db.execute(listing(table).where(*identity)).one()


def require_free(tx: Tx, table: sa.Table, kind: str, new: NewLimit) -> None:
    scope = _scope_of(tx, new)
    values = new.model_dump() | {"scope": scope.name}
    if tx.db.execute(table.select().where(*_identity(table, values))).first():
        what = f"A {kind.replace('_', ' ')} per {values['window']} for {scope}"
        raise Conflict(f"{what} already exists. Edit that one.")


def delete(tx: Tx, table: sa.Table, kind: str, id: str, shape: type[NewLimit]) -> Deleted:
    row = tx.db.execute(table.delete().filter_by(id=id).returning(table)).first()
    if row is None:
        what = kind.replace("_", " ")
        raise NotFound(
            f"There is no {what} with this id. `greenroom budgets ls` shows the ids.",
            cause=Cause("no_limit", what),
        )
    was = {name: row._mapping[name] for name in shape.model_fields}
    tx.audit(
        f"{kind}.delete",
        Scope(row.scope_type, row.scope).target,
        id=id,
        **was,
        **changed(_terms(was), {}),
    )
    return Deleted(deleted=id)


def _identity(table: sa.Table, values: dict[str, Any]) -> list[sa.ColumnElement[bool]]:
    names = (name for name in ("scope_type", "scope", "window", "per_user") if name in values)
    return [table.c[name] == values[name] for name in names]


def _terms(values: dict[str, Any]) -> dict[str, Any]:
    """Leaves out whom a limit is for, which is its audit entry's target, and what is off."""
    rest = {name: values[name] for name in values if name not in NewLimit.model_fields}
    return {name: value for name, value in rest.items() if value is not False}


def _scope_of(tx: Tx, new: NewLimit) -> Scope:
    """Returns whom a new limit covers.

    A limit on a name that was mistyped would hold nothing, so the name must exist.
    """
    db, name = tx.db, new.scope.strip()
    if new.scope_type == "company":
        if name not in ("", "*", "company"):
            raise _wrong("must be empty for the company.")
        return COMPANY
    if not name:
        raise _wrong(f"must name the {new.scope_type}.")
    if new.scope_type == "team":
        teams = known_teams(db)
        if (name := team_named(name, teams)) not in teams:
            raise _wrong(f"there is no team '{name}'.{did_you_mean(name, teams)}")
        return Scope("team", name)
    if new.scope_type == "agent":
        if db.scalar(sa.select(agents.c.slug).filter_by(slug=name)) is None:
            message = f"there is no agent '{name}'. `greenroom ls` shows the slugs."
            raise Invalid.of(Problem("scope", message, cause=Cause("no_such_slug", name)))
        return Scope("agent", name)
    try:
        return Scope("key", name if name == FROM_ENVIRONMENT.key_id else find_key(tx, name).id)
    except (NotFound, Conflict) as refusal:
        raise _wrong(str(refusal).replace("There", "there", 1)) from None


def _wrong(message: str) -> Invalid:
    return Invalid.of(Problem("scope", message))
