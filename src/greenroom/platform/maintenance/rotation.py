"""Moves everything that is sealed to a new vault key, in one transaction, while servers run."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from filelock import FileLock

from greenroom.errors import ConfigError, GreenroomError
from greenroom.platform.config import Config
from greenroom.platform.maintenance.startup import (
    explained,
    read_key,
    require_database,
    require_key,
    write_key,
)
from greenroom.platform.storage import tables
from greenroom.platform.storage.cipher import FINGERPRINT, VaultKey
from greenroom.platform.storage.database import begin, lock_for_change
from greenroom.platform.storage.migrate import require_current
from greenroom.platform.storage.types import Sealed, now

_BATCH = 200


@dataclass(frozen=True)
class Rotated:
    old_fingerprint: str
    fingerprint: str
    resealed: dict[str, int]  # values, by table
    key_file: str | None = None  # None when the keys are in the environment
    old_key_file: str | None = None


def sealed_columns() -> Iterator[sa.Column[str]]:
    for table in tables.metadata.sorted_tables:
        yield from (column for column in table.columns if isinstance(column.type, Sealed))


def rotate(config: Config, engine: sa.Engine) -> Rotated:
    """Rotates the key. Stopped anywhere, it leaves a database that opens, and can run again."""
    with explained(engine):
        require_database(engine)
        if config.secret_key:
            return _rotate(config, engine)
        with FileLock(config.data_dir / "vault.lock"):
            return _replace_file(config, _rotate(config, engine))


def _rotate(config: Config, engine: sa.Engine) -> Rotated:
    with engine.connect() as db:
        begin(db, writing=True)
        require_current(db)
        lock_for_change(db)
        old = require_key(config, db.scalars(FINGERPRINT).one())
        new = _new_key(config)
        resealed: dict[str, int] = {}
        if new.fingerprint != old.fingerprint:
            for column in sealed_columns():
                name = column.table.name
                resealed[name] = resealed.get(name, 0) + _reseal(db, column, old, new)
            db.execute(tables.state.update().values(vault_fingerprint=new.fingerprint))
            who = {"at": now(), "actor": "greenroom vault rotate", "key_id": ""}
            what = {"action": "vault.rotate", "target": new.fingerprint, "detail": resealed}
            db.execute(tables.audit.insert(), who | what)
            db.commit()
    return Rotated(old.fingerprint, new.fingerprint, resealed)


def _new_key(config: Config) -> VaultKey:
    if not config.secret_key:
        file, given = config.new_vault_key_file, config.new_secret_key
        if given and read_key(file) not in ("", given):
            raise ConfigError(f"{file} and GREENROOM_NEW_SECRET_KEY differ. Keep one of them.")
        return VaultKey(read_key(file)) if read_key(file) else write_key(file, given)
    if config.new_secret_key in ("", config.secret_key):
        raise ConfigError(
            "The vault key comes from GREENROOM_SECRET_KEY, so give the next one in "
            "GREENROOM_NEW_SECRET_KEY: first to every server and worker, and then to this command."
        )
    return VaultKey(config.new_secret_key)


def _reseal(db: sa.Connection, column: sa.Column[str], old: VaultKey, new: VaultKey) -> int:
    table, count = column.table, 0
    key = list(table.primary_key)
    first = sa.select(*key, column).where(column.is_not(None)).order_by(*key).limit(_BATCH)
    update = table.update().where(*(part == sa.bindparam(f"at_{part.name}") for part in key))
    query = first
    while rows := db.execute(query).mappings().all():
        try:
            values = [new.seal(column, row, old.open(column, row)) for row in rows]
        except (InvalidTag, ValueError):
            raise GreenroomError(
                f"A value in the table {table.name} is damaged, so nothing was rotated. "
                "Set it again or delete it first."
            ) from None
        places = ({f"at_{part.name}": row[part.name] for part in key} for row in rows)
        db.execute(update, [{**at, column.name: v} for at, v in zip(places, values, strict=True)])
        count += len(rows)
        query = first.where(sa.tuple_(*key) > tuple(rows[-1][part.name] for part in key))
    return count


def _replace_file(config: Config, done: Rotated) -> Rotated:
    """Puts the new key file in place, and keeps the old key, which earlier backups need."""
    file, kept = config.vault_key_file, None
    if (old := read_key(file)) and VaultKey(old).fingerprint != done.fingerprint:
        kept = file.with_name(f"{file.name}.{VaultKey(old).fingerprint}")
        if not kept.exists():
            write_key(kept, old)
    os.replace(config.new_vault_key_file, file)
    return replace(done, key_file=str(file), old_key_file=str(kept) if kept else None)
