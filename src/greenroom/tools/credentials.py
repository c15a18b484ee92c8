"""Turns `secret://name` headers into values, and keeps those values out of what comes back."""

import base64
import html
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import quote, quote_plus

from greenroom.agents.spec.fields import secret_name
from greenroom.errors import GreenroomError

MASK = "[secret]"

# Takes a secret's name and the address that it would go to. Raises `GreenroomError` to refuse.
SecretSource = Callable[[str, str], Awaitable[str]]


class Credentials:
    """Asks for a value at each request, so a secret that is replaced takes effect at once."""

    def __init__(self, source: SecretSource) -> None:
        self._source = source
        self._values: set[str] = set()
        self._spellings: list[str] = []

    async def headers(self, written: Mapping[str, str], url: str) -> dict[str, str]:
        headers = dict(written)
        for header, value in written.items():
            if name := secret_name(value):
                headers[header] = secret = (await self._source(name, url)).strip()
                self.watch(secret)
                if not (secret.isascii() and secret.isprintable()):
                    raise GreenroomError(f"The secret {name} must be one line of ASCII text.")
        return headers

    def watch(self, value: str) -> None:
        if value and value not in self._values:
            self._values.add(value)
            self._spellings = sorted({*self._spellings, *_spellings(value)}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text


def _spellings(value: str) -> Iterator[str]:
    """As servers echo a header: whole, without its scheme, escaped or encoded."""
    scheme, _, token = value.partition(" ")
    secrets = [value, token.strip()] if len(token) >= 4 else [value]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            login = base64.b64decode(token).decode()
            secrets += [part for part in (login, login.partition(":")[2]) if len(part) >= 4]
    for secret in secrets:
        escaped = json.dumps(secret)[1:-1]
        yield from (secret, escaped, escaped.replace("/", "\\/"), html.escape(secret))
        yield from (quote(secret), quote(secret, safe=""), quote_plus(secret))
        yield base64.b64encode(secret.encode()).decode().rstrip("=")
