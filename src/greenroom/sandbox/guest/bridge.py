"""Joins a loopback port inside the sandbox to the unix socket that was bound in."""

import _socket
from _thread import start_new_thread

SOCKET = "/opt/greenroom/bridge.sock"


def listen(port: int) -> None:
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(128)
    start_new_thread(_accept, (listener,))


def _accept(listener: _socket.socket) -> None:
    while True:
        try:
            _join(_socket.socket(fileno=listener._accept()[0]))  # type: ignore[attr-defined]
        except (OSError, RuntimeError):  # nobody listens outside, or no thread can start
            continue  # the sockets close as they are dropped


def _join(inside: _socket.socket) -> None:
    inside.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    outside = _socket.socket(_socket.AF_UNIX)
    outside.connect(SOCKET)
    start_new_thread(_copy, (inside, outside))
    start_new_thread(_copy, (outside, inside))


def _copy(source: _socket.socket, target: _socket.socket) -> None:
    how = _socket.SHUT_WR
    try:
        while data := source.recv(1 << 16):
            target.sendall(data)
    except OSError:
        how = _socket.SHUT_RDWR
    try:
        target.shutdown(how)
    except OSError:
        return
