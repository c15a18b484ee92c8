"""Encryption of stored credentials under the vault key."""

import base64
import hmac
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_FORMAT = "v1:"
_NONCE_BYTES = 12


class Cipher:
    def __init__(self, vault_key: str) -> None:
        self._vault_key = os.fsencode(vault_key)
        self._aes = AESGCM(self.derive("encryption"))
        self.fingerprint = self.derive("fingerprint").hex()[:16]

    def derive(self, purpose: str) -> bytes:
        """A key for one purpose, the same on every replica, that reveals no other."""
        return hmac.digest(self._vault_key, f"greenroom {purpose}".encode(), "sha256")

    def seal(self, value: str, label: str) -> str:
        """The result opens only under the same label, so it cannot be moved to another row."""
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._aes.encrypt(nonce, value.encode(), label.encode())
        return _FORMAT + base64.b64encode(sealed).decode()

    def open(self, sealed: str, label: str) -> str:
        data = base64.b64decode(sealed.removeprefix(_FORMAT))
        return self._aes.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], label.encode()).decode()
