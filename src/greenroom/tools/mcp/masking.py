"""Keeps a server's secrets out of what is shown about it."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from greenroom.agents.mcp_server import McpServer
from greenroom.masking import Scrubber

_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|authorization|(\b|_)pat\b", re.I)
_URL = re.compile(r"\w+://(?:(?P<user>\S*)@)?[^/?#\s]*(?P<path>[^?#\s]*)(?P<query>\S*)")
_REFERENCE = re.compile(r"\$\{\w+\}")
_SHORTEST = 6  # shorter values, such as `1` and `debug`, would blot out ordinary words
_PATH_TOKEN = 16  # a path segment this long may be the key itself


def looks_secret(name: str) -> bool:
    """Says whether a variable, header or flag of this name probably holds a secret."""
    return _SECRET_NAME.search(name) is not None


def _scrubber(server: McpServer) -> Scrubber:
    # A `${VAR}` that was not expanded is where a secret will be, and is worth showing.
    secrets = (secret for secret in _secrets(server) if not _REFERENCE.fullmatch(secret))
    return Scrubber(secrets, "***", whole_word_below=_SHORTEST)


def masked_line(text: str, server: McpServer, limit: int = 400) -> str:
    """Shows the end of a server's own words, fit for one line of a terminal."""
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", _scrubber(server).scrub(text)[-limit * 100 :])
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= limit else f"…{line[-limit:]}"


def address(server: McpServer) -> str:
    """Shows the command line or the URL, with its secrets masked."""
    scrub = _scrubber(server).scrub
    if server.transport != "stdio":
        return scrub(server.url)
    words = map(scrub, (server.command, *server.args))
    return " ".join(shlex.quote(word) if " " in word else word for word in words)


def _secrets(server: McpServer) -> Iterator[str]:
    inherited = {name: value for name, value in os.environ.items() if looks_secret(name)}
    yield from (value for value in inherited.values() if len(value) >= _SHORTEST)
    for name, value in (*server.env.items(), *server.headers.items()):
        if len(value) >= _SHORTEST or looks_secret(name):
            yield value
            yield value.partition(" ")[2].strip()  # what follows `Bearer`
    if server.grant:
        yield server.grant.secret
    for flag, value in pairwise(server.args):
        if re.fullmatch(r"-[\w-]+", flag) and looks_secret(flag):
            yield value
    for word in server.args:
        if (pair := re.fullmatch(r"([\w-]+)[=:]\s*(.+)", word)) and looks_secret(pair[1]):
            yield pair[2]
    for url in _URL.finditer(" ".join((server.url, *server.args, *server.env.values()))):
        user, _, password = (url["user"] or "").partition(":")
        yield password or user
        yield from (part for part in url["path"].split("/") if len(part) >= _PATH_TOKEN)
        for parameter in url["query"][1:].split("&"):
            name, _, value = parameter.rpartition("=")
            if len(value) >= _SHORTEST or looks_secret(name):
                yield value
