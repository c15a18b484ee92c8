"""What a process does to its database before it serves: migrate, check the vault key, let in."""

import os
import secrets
from pathlib import Path

import sqlalchemy as sa

from greenroom.errors import ConfigError, GreenroomError
from greenroom.platform.cipher import Cipher
from greenroom.platform.config import Config
from greenroom.platform.keys import generate_admin_key
from greenroom.platform.storage.migrate import migrated
from greenroom.platform.storage.tables import state


def prepare(config: Config, engine: sa.Engine) -> tuple[Cipher, str | None]:
    """Returns the vault's cipher, and the admin key if this start generated one."""
    try:
        config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with migrated(engine) as db:
            cipher = _unlock(config, db)
            return cipher, None if config.admin_token else generate_admin_key(db)
    except OSError as error:
        raise ConfigError(f"Cannot use {error.filename}: {error.strerror}.") from None
    except sa.exc.DBAPIError as error:
        raise GreenroomError(f"Cannot use the database at {engine.url}: {error.orig}") from None


def _unlock(config: Config, db: sa.Connection) -> Cipher:
    expected = db.scalar(sa.select(state.c.vault_fingerprint))
    file = config.vault_key_file
    if expected is None and not config.secret_key and not file.exists():
        _write_new_key(file)
    key = config.secret_key or (file.read_text("utf-8-sig").strip() if file.exists() else "")
    cipher = Cipher(key)
    if not key or expected not in (None, cipher.fingerprint):
        source = "GREENROOM_SECRET_KEY" if config.secret_key else file
        raise ConfigError(
            f"{source} does not hold this database's vault key. "
            f"Set GREENROOM_SECRET_KEY to the key of its first start, or restore {file}."
        )
    if expected is None:
        db.execute(state.insert().values(id=1, revision=0, vault_fingerprint=cipher.fingerprint))
    return cipher


def _write_new_key(file: Path) -> None:
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        stream.write(f"{secrets.token_urlsafe(32)}\n")
        stream.flush()
        os.fsync(stream.fileno())  # the fingerprint must never outlive its key
