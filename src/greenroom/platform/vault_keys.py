"""Where a process finds its vault keys: the environment, or files in the data folder."""

import os
import secrets
from pathlib import Path

from greenroom.platform.cipher import VaultKey
from greenroom.platform.config import Config


def available_keys(config: Config) -> list[VaultKey]:
    """The key in use comes first, and then the one that a rotation moves to."""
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
    """A random one by default. It never replaces a file, and is on disk when this returns."""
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
