"""HTTP by hand, for what no client library would send."""

import socket
from contextlib import suppress
from urllib.parse import urlsplit


def connected(api):
    url = urlsplit(api.url)
    return socket.create_connection((url.hostname, url.port), timeout=120)


def head(api, path, length, method="POST"):
    lines = [f"{method} {path} HTTP/1.1", "host: here", f"content-length: {length}"]
    lines += [f"{name}: {value}" for name, value in api.headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


def read_all(client):
    """Until the server hangs up."""
    received = b""
    with suppress(ConnectionResetError):
        while piece := client.recv(2**16):
            received += piece
    return received
