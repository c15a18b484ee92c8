"""Restores a backup into an empty database, in one transaction. It replaces nothing."""

from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from greenroom.errors import ConfigError
from greenroom.platform.backup.archive import Manifest, damaged, reading
from greenroom.platform.backup.rows import batch_size, insert_rows, resume_counting, tables_at
from greenroom.platform.backup.save import Copied
from greenroom.platform.config import Config
from greenroom.platform.maintenance.startup import explained, find_key, place_of, write_key
from greenroom.platform.storage.migrate import (
    known_revisions,
    migrating,
    revision_of,
    table_with_orphans,
    upgrade,
)


def restore(config: Config, engine: sa.Engine, file: Path) -> Copied:
    with explained(engine), reading(file) as (manifest, lines):
        config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with migrating(engine) as db:
            if revision_of(db):
                raise ConfigError(
                    f"{place_of(engine)} already holds a Greenroom database, which a restore never "
                    "replaces. Give a new --data-dir, or a new database in GREENROOM_DATABASE_URL."
                )
            if manifest.revision not in known_revisions():
                raise ConfigError(f"{file} is of a later release. Upgrade Greenroom.")
            key = _key_to_write(config, manifest)
            upgrade(db, manifest.revision)
            try:
                counts = _load(db, tables_at(db, manifest.revision), lines)
            except (LookupError, TypeError, ValueError, sa.exc.IntegrityError, sa.exc.DataError):
                raise damaged(file) from None
            if table_with_orphans(db):
                raise damaged(file)
            upgrade(db)
            if key:
                write_key(config.vault_key_file, key)
        done = Copied.of(file, engine, manifest, counts)
        if not find_key(config, manifest.vault_fingerprint):
            done.warnings.append(
                "No server will start on this database until it has the vault key with the "
                f"fingerprint {manifest.vault_fingerprint}. "
                + (
                    f"That key is now in {config.vault_key_file}: unset GREENROOM_SECRET_KEY."
                    if key
                    else f"Put it in GREENROOM_SECRET_KEY or in {config.vault_key_file}."
                )
            )
    return done


def _key_to_write(config: Config, manifest: Manifest) -> str | None:
    if manifest.vault_key is None or find_key(config, manifest.vault_fingerprint):
        return None
    if config.vault_key_file.exists():
        raise ConfigError(
            f"{config.vault_key_file} already exists, and a restore never replaces it with the "
            "backup's vault key. Give a new --data-dir."
        )
    return manifest.vault_key


def _load(db: sa.Connection, tables: list[sa.Table], lines: Iterator[Any]) -> dict[str, int]:
    by_name = {table.name: table for table in tables}
    for table in reversed(tables):
        db.execute(table.delete())  # what a migration has just put there is in the backup too
    counts: dict[str, int] = {}
    heading: dict[str, Any] = {}
    for are_headings, group in groupby(lines, key=lambda line: isinstance(line, dict)):
        if are_headings:
            for heading in group:
                counts[heading["table"]] = 0
            continue
        table = by_name[heading["table"]]
        while rows := list(islice(group, batch_size(table))):
            insert_rows(db, table, heading["columns"], rows)
            counts[table.name] += len(rows)
        resume_counting(db, table)
    return counts
