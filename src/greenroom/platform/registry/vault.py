"""Secrets: encrypted at rest, sent only to their hosts, and never shown again."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

import sqlalchemy as sa
from pydantic import AfterValidator, Field

from greenroom.agents.problems import Cause, Problem
from greenroom.agents.spec.fields import host_of
from greenroom.platform.core.changes import changed, replaced
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Deleted, EntryName, Input, Page, View, some_of
from greenroom.platform.errors import Conflict, Forbidden, Invalid, NotFound
from greenroom.platform.registry.dependents import (
    Breakage,
    entries_naming,
    left_without,
    naming,
    require_unused,
    running_with,
)
from greenroom.platform.registry.secret_hosts import read_host, refused_place
from greenroom.platform.registry.team_limits import Teams, broken_by_limit, chosen_teams
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import secrets, signers

_LISTED = sa.select(secrets, signers.c.agent.label("signs_for")).outerjoin(signers)
_SIGNING_BYTES = 24  # the least that Standard Webhooks allows
_SIGNING_CHARACTERS = 16  # for a sender that takes any text
_SIGNING_FORM = (
    f"must be {_SIGNING_BYTES} or more random bytes in base64, with or without `whsec_` before "
    "them, to sign webhooks. `openssl rand -base64 32` makes one."
)


def _one_line(value: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise ValueError("must be one line of ASCII text, since it is sent as a header.")
    return value


Credential = Annotated[str, Field(max_length=16_384), AfterValidator(_one_line)]


class NewSecret(Input):
    name: EntryName
    value: Credential | None = Field(default=None, repr=False)
    """Absent, the stored one stays."""
    hosts: list[Annotated[str, AfterValidator(read_host)]] = Field(
        default_factory=list, max_length=100
    )
    """Each may have a path prefix, as in `git.example.com/acme`. Without any, it keeps the hosts
    it has. A new secret is then bound by its first deploy."""
    no_hosts: bool = False
    """Removes the hosts that it has, unless there are new ones. Its next deploy binds it again."""
    teams: Teams | None = None
    """Only their agents may use it. Empty is every agent. Absent, it keeps those that it has."""


class Secret(View):
    name: str
    hosts: list[str]
    teams: list[str]
    updated_at: datetime
    signs_for: str | None = Field(default=None, description="The agent whose webhooks it signs.")


class SavedSecret(Secret):
    warnings: list[str] = Field(default_factory=list)


@dataclass(frozen=True, slots=True)
class OpenSecret:
    value: str = field(repr=False)
    hosts: frozenset[str]
    teams: frozenset[str]


@changes("admin")
def put_secret(tx: Tx, new: NewSecret) -> SavedSecret:
    old = open_secrets(tx.db, tx.platform.cipher, [new.name]).get(new.name)
    if not (value := old.value if old and new.value is None else new.value):
        raise Invalid.of(Problem("value", "must not be empty."))
    signing = tx.db.execute(signers.select().filter_by(secret=new.name)).first()
    signs_for = signing.agent if signing else None
    if signs_for and new.hosts:
        raise Invalid.of(Problem("hosts", f"must be empty: the secret signs for '{signs_for}'."))
    if signing and (fault := signing_fault(value, standard=signing.direction == "outgoing")):
        raise Invalid.of(Problem("value", fault))
    bound, limited_to = (sorted(old.hosts), sorted(old.teams)) if old else ([], [])
    hosts = sorted(set(new.hosts)) or ([] if new.no_hosts else bound)
    teams = chosen_teams(tx.db, new.teams, limited_to)
    if new.value is None and (hosts, teams) == (bound, limited_to):
        return SavedSecret.model_validate(
            tx.db.execute(_LISTED.where(secrets.c.name == new.name)).one()
        )
    row = {"name": new.name, "hosts": hosts, "teams": teams, "updated_at": tx.now}
    secret = SavedSecret.model_validate(row | {"signs_for": signs_for})
    row["sealed"] = tx.platform.cipher.seal(tx.db, secrets.c.sealed, row, value)
    breakage = Breakage(tx.db, _named_by(tx, new.name) if old and hosts != bound else ())
    upsert(tx.db, secrets, [row])
    if old and hosts != bound:
        secret.warnings += tx.warn(*_cut_off(tx, new.name, bound, hosts), *breakage.warnings())
    if teams != limited_to:
        secret.warnings += tx.warn(*broken_by_limit(tx.db, "secret", new.name, teams))
    limits = changed({"hosts": bound, "teams": limited_to}, {"hosts": hosts, "teams": teams})
    new_value = {} if old and old.value == value else replaced("value", existed=bool(old))
    tx.audit("secret.put", new.name, hosts=hosts, changes=new_value | limits.get("changes", {}))
    return secret


@reads("admin")
def require_free(tx: Tx, name: str) -> None:
    if tx.db.scalar(sa.select(secrets.c.name).where(secrets.c.name == name)):
        raise Conflict(f"The secret '{name}' already exists. Replace it, or choose another name.")


@reads("admin")
def list_secrets(tx: Tx, page: Page) -> list[Secret]:
    rows = tx.db.execute(page.of(_LISTED.order_by(secrets.c.name)))
    return [Secret.model_validate(row) for row in rows]


@changes("admin")
def delete_secret(tx: Tx, name: str) -> Deleted:
    """Deletes a secret that nothing deployed needs, and warns of all else that names it."""
    breakage = Breakage(tx.db, _named_by(tx, name))
    deleting = secrets.delete().filter_by(name=name).returning(secrets.c.hosts, secrets.c.teams)
    if (limits := tx.db.execute(deleting).mappings().first()) is None:
        raise NotFound(f"There is no secret '{name}'.")
    require_unused(tx.db, "secret", name)
    tx.audit("secret.delete", name, **changed(dict(limits), {}))
    broken = breakage.warnings(f"They use the secret '{name}'.")
    return Deleted(deleted=name, warnings=tx.warn(*broken, *left_without(tx.db, name)))


def _named_by(tx: Tx, name: str) -> list[str]:
    """Lists the names by which a spec may come to a secret: its own, and those of entries."""
    return [name, *(entry for _, entry in entries_naming(tx.db, name))]


def _cut_off(tx: Tx, name: str, before: list[str], hosts: list[str]) -> list[str]:
    """Warns of what is deployed, and sends a secret to a place that its new hosts leave out."""
    places = [
        each.place
        for each in running_with(tx.db, f"secret:{name}")
        if any(
            refused_place(hosts, url, template=True)
            and not refused_place(before, url, template=True)
            for sent, url in each.secrets()
            if sent == name
        )
    ]
    return naming("These send it elsewhere, so those requests fail at once", places)


def bind_secrets(tx: Tx, uses: Iterable[tuple[str, str]], unsent: Iterable[str] = ()) -> list[str]:
    """Checks that each named secret may go to its URL, and says which ones this bound.

    The `unsent` ones need only exist. They are here so that one error names all that are missing.
    """
    wanted: dict[str, set[str]] = {name: set() for name in unsent}
    for name, url in uses:
        wanted.setdefault(name, set()).add(url)
    rows = tx.db.execute(secrets.select().where(secrets.c.name.in_(wanted)))
    stored = {row.name: row for row in rows}
    signing = set(tx.db.scalars(sa.select(signers.c.secret).where(signers.c.secret.in_(wanted))))
    problems, bound = [], []
    for name, urls in sorted(wanted.items()):
        if (row := stored.get(name)) is None:
            problems.append(absent(name))
        elif not urls:
            continue
        elif name in signing:
            message = "signs webhooks, so it is never sent. Use another secret."
            problems.append(Problem(f"secret://{name}", message))
        elif not row.hosts:
            bound.append({**row._mapping, "hosts": sorted(set(map(host_of, urls)))})
        elif strangers := {refused_place(row.hosts, url, template=True) for url in urls} - {""}:
            places = some_of(sorted(strangers))
            message = f"may not be sent to {places}. An admin can change its hosts."
            problems.append(Problem(f"secret://{name}", message))
    if problems:
        raise Invalid.of(*problems)
    if bound and not tx.caller.has("admin"):
        raise Forbidden(
            f"The secret '{bound[0]['name']}' has no hosts yet. "
            "An admin must set them, or make this first deploy, which binds it."
        )
    upsert(tx.db, secrets, bound)
    for each in bound:
        hosts = {"hosts": each["hosts"]}
        tx.audit("secret.bind", each["name"], **hosts, **changed({}, hosts))
    return [f"The secret '{s['name']}' is now bound to {', '.join(s['hosts'])}." for s in bound]


def absent(name: str) -> Problem:
    message = f"is not in the vault. An admin adds it with `greenroom secrets set {name}`."
    return Problem(f"secret://{name}", message, cause=Cause("secret_missing"))


def signing_fault(value: str, *, standard: bool) -> str:
    """Says why a value cannot sign Standard Webhooks, or others. It is "" if it can."""
    if not standard:
        fix = "`openssl rand -base64 32` makes one."
        short = f"must have {_SIGNING_CHARACTERS} characters or more, to sign webhooks. {fix}"
        return short if len(value) < _SIGNING_CHARACTERS else ""
    digits = value.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return _SIGNING_FORM
    return _SIGNING_FORM if len(key) < _SIGNING_BYTES else ""


def open_secrets(db: sa.Connection, cipher: Cipher, names: Iterable[str]) -> dict[str, OpenSecret]:
    rows = db.execute(secrets.select().where(secrets.c.name.in_(set(names)))).all()
    opened = zip(rows, cipher.open(db, secrets.c.sealed, rows), strict=True)
    return {
        row.name: OpenSecret(value, frozenset(row.hosts), frozenset(row.teams))
        for row, value in opened
    }
