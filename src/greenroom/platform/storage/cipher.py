"""Encryption of `Sealed` columns under the vault key, which may change while a process runs.

Every sealed value in a database is under one key: the one whose fingerprint the database holds.
Sealing and opening read that fingerprint in their own transaction, so neither can miss a rotation.
"""

import base64
import hmac
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from greenroom.platform.errors import Unavailable
from greenroom.platform.storage.tables import state
from greenroom.platform.storage.types import Sealed

_FORMAT = "v1:"
_NONCE_BYTES = 12

FINGERPRINT = sa.select(state.c.vault_fingerprint)

Row = Mapping[Any, Any]  # holds at least its table's primary key


class VaultKey:
    """Encrypts and decrypts single cells with AES-GCM."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._aes = AESGCM(self.derive("encryption"))
        self.fingerprint = self.derive("fingerprint").hex()[:16]

    def derive(self, purpose: str) -> bytes:
        """Returns a key for one purpose that reveals no other."""
        return hmac.digest(os.fsencode(self.text), f"greenroom {purpose}".encode(), "sha256")

    def seal(self, column: sa.Column[str], row: Row, value: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._aes.encrypt(nonce, value.encode(), _place(column, row))
        return _FORMAT + base64.b64encode(sealed).decode()

    def open(self, column: sa.Column[str], row: Row) -> str:
        """Decrypts the value in one cell.

        A migration has no key, so it puts the old table's name before a value that it moves.
        """
        table, _, text = row[column.name].rpartition(_FORMAT)
        data, place = base64.b64decode(text), _place(column, row)
        if table in column.info.get("moved_from", ()):  # where its key was the first part of this
            place = json.dumps([table, *json.loads(place)[1:3]]).encode()
        return self._aes.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], place).decode()


def _place(column: sa.Column[str], row: Row) -> bytes:
    """Names a value's cell. A value opens only in the cell that it was sealed for."""
    if not isinstance(column.type, Sealed):
        raise TypeError(f"{column} must have the type Sealed, or a rotation would miss it.")
    key = [row[part.name] for part in column.table.primary_key]
    return json.dumps([column.table.name, column.name, *key]).encode()


class Cipher:
    """Seals and opens values with whichever vault key the database is under now."""

    def __init__(self, read_keys: Callable[[], Iterable[VaultKey]], fingerprint: str) -> None:
        self.fingerprint = fingerprint  # the database's, when it was last polled
        self._read_keys = read_keys
        self._keys: dict[str, VaultKey] = {}

    def key(self, fingerprint: str) -> VaultKey:
        if fingerprint not in self._keys:  # a rotation may have written the key's file
            self._keys |= {key.fingerprint: key for key in self._read_keys()}
        if fingerprint not in self._keys:
            raise Unavailable(
                "The vault key was rotated, and this process does not have the new one. "
                "Start it again with the new key."
            )
        return self._keys[fingerprint]

    def derive(self, purpose: str) -> bytes:
        """Returns a key that all replicas share. Rotation changes it, so only cache it."""
        return self.key(self.fingerprint).derive(purpose)

    def seal(self, db: sa.Connection, column: sa.Column[str], row: Row, value: str) -> str:
        """Encrypts a value to be written in this transaction."""
        return self.sealing_key(db).seal(column, row, value)

    def sealing_key(self, db: sa.Connection) -> VaultKey:
        """Returns the key for this transaction, which changes and rotations now wait for.

        They take that lock before any other, so a transaction that will seal must call this first.
        """
        return self.key(db.scalars(FINGERPRINT.with_for_update(read=True)).one())

    def open(
        self, db: sa.Connection, column: sa.Column[str], rows: Iterable[sa.Row[Any]]
    ) -> list[str]:
        """Decrypts rows that this transaction has read from its snapshot, or has locked."""
        key = self.key(db.scalars(FINGERPRINT).one())
        return [key.open(column, row._mapping) for row in rows]
