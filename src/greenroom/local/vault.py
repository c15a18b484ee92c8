"""What stands in on this machine for a server's vault and memory, and for its end user."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from greenroom.errors import GreenroomError
from greenroom.masking import Scrubber
from greenroom.models.connection import Connection
from greenroom.text import folded

if TYPE_CHECKING:
    from greenroom.agents.spec.bundle import Bundle

_PREFIX = "secret://"
_VARIABLE = "GREENROOM_SECRET_"
_MOST_RECALLED = 10

USER_VARIABLE = "GREENROOM_USER"


class LocalVault:
    """The terminal's vault: the keys of its connections, and secrets from the environment."""

    def __init__(self, connections: Mapping[str, Connection]) -> None:
        self._connections = connections

    async def with_credentials(self, connection: Connection) -> Connection:
        if connection.name not in self._connections:
            return connection  # A session's own are never parted from their keys.
        own = self._connections[connection.name]
        return replace(connection, api_key=own.api_key, secret_headers=own.secret_headers)

    async def secret(self, name: str, url: str) -> str:
        return _secret(name)


def with_secrets(headers: Mapping[str, str]) -> dict[str, str]:
    """Replaces each `secret://name` by its value."""
    return {header: secret_value(value) for header, value in headers.items()}


def secret_value(written: str) -> str:
    """Returns the value of `secret://name`, and any other text as it is."""
    return _secret(written.removeprefix(_PREFIX)) if written.startswith(_PREFIX) else written


def missing_secrets(bundle: "Bundle", *, sandbox: bool = True) -> list[str]:
    """Says which variable to set for each of the agent's secrets that has no value."""
    problems = []
    for name in dict(bundle.secrets("stage", sandbox=sandbox)):
        try:
            _secret(name)
        except GreenroomError as error:
            problems.append(str(error))
    return problems


def known_secrets(connections: Mapping[str, Connection]) -> Scrubber:
    """Returns what masks the connections' keys, and the secrets in the environment."""
    values = [each.api_key for each in connections.values()]
    values += [value for each in connections.values() for _, value in each.secret_headers]
    values += [value.strip() for name, value in os.environ.items() if name.startswith(_VARIABLE)]
    return Scrubber(values, shortest=8)


def _secret(name: str) -> str:
    variable = _VARIABLE + re.sub(r"\W", "_", name).upper()
    if value := os.environ.get(variable, "").strip():
        return value
    raise GreenroomError(f"{_PREFIX}{name} has no value here. Set {variable}.")


def local_user() -> str | None:
    """Returns the end user of a session, whom the person at the terminal may name."""
    from greenroom.policy.end_users import check_name

    try:
        return check_name(name) if (name := os.environ.get(USER_VARIABLE)) else None
    except ValueError as error:
        raise GreenroomError(f"{USER_VARIABLE} {error}") from None


class PassingNotes:
    """An agent's memory, which lasts as long as the session or the test run."""

    def __init__(self) -> None:
        self._notes: dict[str | None, list[str]] = {}  # by end user

    async def remember(self, content: str, user: str | None) -> None:
        self._notes.setdefault(user, []).append(content)

    async def recall(self, query: str, user: str | None) -> list[str]:
        notes = self._notes.get(user, [])
        shared = {note: len(_words(note) & _words(query)) for note in reversed(notes)}
        ranked = sorted(shared, key=shared.__getitem__, reverse=True)
        return [note for note in ranked[:_MOST_RECALLED] if shared[note]]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", folded(text)))
