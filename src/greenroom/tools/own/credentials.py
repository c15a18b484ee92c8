"""Turns `secret://name` headers into values, and keeps those values out of what comes back."""

from collections.abc import Awaitable, Callable, Mapping
from copy import copy

from greenroom.agents.spec.fields import secret_name
from greenroom.errors import GreenroomError
from greenroom.masking import Scrubber

# Takes a secret's name and the address that it would go to. Raises `GreenroomError` to refuse.
SecretSource = Callable[[str, str], Awaitable[str]]


class Credentials(Scrubber):
    """Asks for a value at each request, so a secret that is replaced takes effect at once."""

    def __init__(self, source: SecretSource) -> None:
        super().__init__()
        self._source = source

    def through(self, source: SecretSource) -> "Credentials":
        """Returns credentials with another source. Each of the two masks what either has sent."""
        other = copy(self)
        other._source = source
        return other

    async def secret(self, name: str, url: str) -> str:
        """Returns a value that is to go to that address. Raises `GreenroomError` if it may not."""
        value = (await self._source(name, url)).strip()
        self.watch(value)
        return value

    async def headers(self, written: Mapping[str, str], url: str) -> dict[str, str]:
        headers = dict(written)
        for header, value in written.items():
            if name := secret_name(value):
                headers[header] = secret = await self.secret(name, url)
                if not (secret.isascii() and secret.isprintable()):
                    raise GreenroomError(f"The secret {name} must be one line of ASCII text.")
        return headers
