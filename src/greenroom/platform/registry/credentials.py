"""Opens the keys and secrets that a running bundle asks for."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache, partial

import sqlalchemy as sa

from greenroom.agents.spec.fields import secret_name
from greenroom.errors import GreenroomError
from greenroom.models.connection import Connection, Headers
from greenroom.models.model import ModelError
from greenroom.platform.registry.connections import open_keys
from greenroom.platform.registry.entries import load_entries
from greenroom.platform.registry.secret_hosts import refused_place
from greenroom.platform.registry.team_limits import Kind, not_for
from greenroom.platform.registry.vault import open_secrets
from greenroom.platform.storage.agent_ids import slug_of
from greenroom.platform.storage.cache import Cache
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.teams import cached_team
from greenroom.platform.telemetry.logs import hide


class StoredVault:
    """Implements the runtime's `Vault` on the database. A warm look-up makes no query."""

    def __init__(self, cache: Cache, cipher: Cipher, agent: str | None = None) -> None:
        self._agent = agent  # the id by whose team it goes. Without one it is an admin's.
        self._cache = cache
        self._cipher = cipher

    async def with_credentials(self, connection: Connection) -> Connection:
        name = connection.name
        keys, teams = await self._cache.get(("connection", name), partial(self._open, name))
        if teams:
            await self._require_team("connection", name, teams)
        if (key := keys.get((name, connection.base_url))) is None:
            raise GreenroomError(
                f"The connection '{name}' was deleted. Add it again, and deploy the agent again."
            )
        hide(key)
        secret_headers = [
            (header, await self.secret(secret, connection.url))
            for header, value in connection.headers
            if (secret := secret_name(value))
        ]
        return _keyed(connection, key, tuple(secret_headers))

    async def secret(self, name: str, url: str) -> str:
        found = await self._cache.get(
            ("secret", name), lambda db: open_secrets(db, self._cipher, [name])
        )
        if name not in found:
            raise GreenroomError(f"The secret '{name}' is not in the vault.")
        if teams := found[name].teams:
            await self._require_team("secret", name, teams)
        if place := refused_place(found[name].hosts, url):
            raise GreenroomError(f"The secret '{name}' may not be sent to {place}.")
        hide(found[name].value)
        return found[name].value

    def _open(self, name: str, db: sa.Connection) -> tuple[dict[tuple[str, str], str], list[str]]:
        entry = load_entries(db, "llm", [name]).get(name, {})
        return open_keys(db, self._cipher, [name]), entry.get("teams", [])

    async def _require_team(self, kind: Kind, name: str, teams: Collection[str]) -> None:
        if self._agent and await cached_team(self._cache, self._agent) not in teams:
            # A `ModelError`, so that a chain of fallbacks goes on to its next model.
            raise ModelError(not_for(kind, name, slug_of(self._agent)))


@lru_cache(maxsize=1024)
def _keyed(connection: Connection, key: str, secret_headers: Headers) -> Connection:
    return replace(connection, api_key=key, secret_headers=secret_headers)
