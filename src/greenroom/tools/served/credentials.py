"""Turns `secret://name` headers into values, and keeps those values out of what comes back."""

import base64
import html
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from greenroom.agents.spec.fields import secret_name
from greenroom.errors import GreenroomError

MASK = "[secret]"

# Takes a secret's name and the address that it would go to. Raises `GreenroomError` to refuse.
SecretSource = Callable[[str, str], Awaitable[str]]


class Scrubber:
    """Masks the values that it was told to watch."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._patterns: list[re.Pattern[str]] = []

    def scrub(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(MASK, text)
        return text

    def unfinished(self, text: str) -> int:
        """How many of a stream's last characters may be the beginning of a secret."""
        text = self.scrub(text)
        begun = (
            len(text) - start
            for value in self._values
            for start in range(max(0, len(text) - len(value)), len(text))
            if text[start] == value[0] and value.startswith(text[start:])
        )
        return max(begun, default=0)

    def scrub_error(self, text: str) -> str:
        """The MCP client keeps only the end of a long error, which may start inside a secret."""
        head, cut, tail = self.scrub(text).partition("…")
        ends = (value[start:] for value in self._values if cut for start in range(len(value) - 3))
        left = max(filter(tail.startswith, ends), key=len, default="")
        return head + cut + (left and MASK) + tail[len(left) :]

    def watch(self, value: str) -> None:
        if value and value not in self._values:
            self._values.update(_forms(value))
            longest_first = sorted(self._values, key=len, reverse=True)
            self._patterns = [re.compile("".join(map(_escapes, each))) for each in longest_first]


class Credentials(Scrubber):
    """Asks for a value at each request, so a secret that is replaced takes effect at once."""

    def __init__(self, source: SecretSource) -> None:
        super().__init__()
        self._source = source

    async def headers(self, written: Mapping[str, str], url: str) -> dict[str, str]:
        headers = dict(written)
        for header, value in written.items():
            if name := secret_name(value):
                headers[header] = secret = (await self._source(name, url)).strip()
                self.watch(secret)
                if not (secret.isascii() and secret.isprintable()):
                    raise GreenroomError(f"The secret {name} must be one line of ASCII text.")
        return headers


def _forms(value: str) -> list[str]:
    """As servers echo a header: whole, without its scheme, decoded or encoded."""
    scheme, _, token = value.partition(" ")
    forms = [value, token.strip()] if len(token.strip()) >= 4 else [value]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            login = base64.b64decode(token).decode()
            forms += [part for part in (login, login.partition(":")[2]) if len(part) >= 4]
    return forms + [base64.b64encode(form.encode()).decode().rstrip("=") for form in forms]


def _escapes(char: str) -> str:
    """A pattern for one character, also as JSON, a URL or HTML may write it."""
    if char.isalnum():
        return char
    code = ord(char)
    by_number = rf"(?i:\\u{code:04x}|%{code:02x}|&#x0*{code:x};|&#0*{code};)"
    by_name = re.escape("+" if char == " " else html.escape(char))
    return rf"(?:{by_number}|{by_name}|\\?{re.escape(char)})"
