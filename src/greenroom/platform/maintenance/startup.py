"""Readies a database for a process: migrates it, finds its vault key and makes an admin key."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from greenroom.errors import ConfigError, GreenroomError
from greenroom.platform.config import Config
from greenroom.platform.identity.key_management import generate_admin_key
from greenroom.platform.storage.cipher import FINGERPRINT, Cipher, VaultKey
from greenroom.platform.storage.migrate import migrated, migrating, revision_of
from greenroom.platform.storage.queues import migrate_queues
from greenroom.platform.storage.tables import state

# PgBouncer gives all its errors one code, so only their words tell them apart.
_POOLER_FAULTS = {
    "statement pooling mode": "PgBouncer allows no transactions. Set `pool_mode = transaction`.",
    "query_wait_timeout": "PgBouncer had no free connection. Raise its pool size, to 2 at least.",
}


def prepare(config: Config, engine: sa.Engine) -> tuple[Cipher, str | None, bool]:
    """Migrates. Returns the cipher, any new admin key, and whether this is the first start."""
    with explained(engine):
        config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with migrating(engine) as db:
            revision_of(db)  # a database of a later release is left alone
        # First, so that if it fails the earlier release still opens the database. And outside our
        # transaction, since DBOS builds its indexes only once every older one has ended.
        migrate_queues(engine)
        with migrated(engine) as db:
            first = db.scalar(FINGERPRINT) is None
            cipher = Cipher(partial(available_keys, config), _unlock(config, db))
            cipher.key(cipher.fingerprint)  # from now on, it does not need the file
            return cipher, None if config.admin_token else generate_admin_key(db), first


@contextmanager
def explained(engine: sa.Engine) -> Iterator[None]:
    """Puts failures of the disk and of the database into words."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot use {error.filename or 'the disk'}: {error.strerror}.") from None
    except sa.exc.DBAPIError as error:
        cause = str(error.orig)
        cause = next((fix for said, fix in _POOLER_FAULTS.items() if said in cause), cause)
        raise GreenroomError(f"Cannot use the database at {place_of(engine)}: {cause}") from None


def place_of(engine: sa.Engine) -> str:
    """Returns the database's address, with no password."""
    url = engine.url
    if engine.dialect.name == "sqlite":
        return str(url.database)
    return str(
        url.set(drivername="postgresql").difference_update_query(["password", "sslpassword"])
    )


def require_database(engine: sa.Engine) -> None:
    """Refuses a database that does not exist, for a command that must not make an empty one."""
    no_file = engine.dialect.name == "sqlite" and not Path(str(engine.url.database)).exists()
    if no_file or not sa.inspect(engine).has_table(state.name):
        raise ConfigError(
            f"There is no Greenroom database at {place_of(engine)}. Run this with the server's "
            "--data-dir and GREENROOM_DATABASE_URL."
        )


def require_key(config: Config, fingerprint: str) -> VaultKey:
    if key := find_key(config, fingerprint):
        return key
    file = config.vault_key_file
    source = "GREENROOM_SECRET_KEY" if config.secret_key else file
    raise ConfigError(
        f"{source} does not hold this database's vault key, whose fingerprint is {fingerprint}. "
        f"Set GREENROOM_SECRET_KEY to that key, or restore {file}."
    )


def _unlock(config: Config, db: sa.Connection) -> str:
    if expected := db.scalar(FINGERPRINT):
        return require_key(config, expected).fingerprint
    key, *_ = available_keys(config) or [write_key(config.vault_key_file)]
    db.execute(state.insert().values(id=1, revision=0, vault_fingerprint=key.fingerprint))
    return key.fingerprint


def available_keys(config: Config) -> list[VaultKey]:
    """Returns the vault key in use, and then the one that a rotation moves to."""
    # In this order, a rotation that renames the one file to the other cannot hide its key.
    new = config.new_secret_key or read_key(config.new_vault_key_file)
    current = config.secret_key or read_key(config.vault_key_file)
    return [VaultKey(text) for text in (current, new) if text]


def find_key(config: Config, fingerprint: str) -> VaultKey | None:
    return next((key for key in available_keys(config) if key.fingerprint == fingerprint), None)


def read_key(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).removeprefix("\ufeff").strip()
    except FileNotFoundError:
        return ""


def write_key(file: Path, text: str = "") -> VaultKey:
    """Writes a key, random by default, through to the disk. It never replaces a file."""
    key = VaultKey(text or secrets.token_urlsafe(32))
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        stream.write(os.fsencode(f"{key.text}\n"))
        stream.flush()
        os.fsync(stream.fileno())  # a fingerprint must never outlive its key
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    return key
