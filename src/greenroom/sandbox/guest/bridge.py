"""Loopback ports inside the sandbox, whose connections the host accepts, reads and writes."""

import _socket
import errno
import select

from greenroom.sandbox.guest import wire

Request = tuple[int, int, list[bytes]]  # the kind, the number and the fields


class Ports:
    """Serves ports without blocking: a request that cannot be met yet waits for its socket."""

    def __init__(self, ports: list[bytes]) -> None:
        self._listeners = {port: _socket.socket() for port in ports}
        for port, listener in self._listeners.items():
            listener.bind(("127.0.0.1", int(port)))
            listener.listen(128)
            listener.setblocking(False)
        self._connections: dict[bytes, _socket.socket] = {}
        self._waiting: list[tuple[_socket.socket, int, Request]] = []

    def perform(self, kind: int, number: int, fields: list[bytes]) -> list[bytes] | None:
        """Returns the reply, or None if the request has to wait."""
        socket = (self._listeners if kind == wire.ACCEPT else self._connections).get(fields[0])
        if socket is None:
            raise OSError(errno.EBADF, "the connection is closed")
        try:
            if kind == wire.ACCEPT:
                return [self._accept(socket, b"%d" % number)]
            if kind == wire.RECEIVE:
                return [socket.recv(wire.CHUNK_BYTES)]
            if kind == wire.SEND:
                return [b"%d" % socket.send(fields[1])]
        except BlockingIOError:
            event = select.POLLOUT if kind == wire.SEND else select.POLLIN
            self._waiting.append((socket, event, (kind, number, fields)))
            return None
        if kind == wire.SEND_END:
            socket.shutdown(_socket.SHUT_WR)
        else:
            self._connections.pop(fields[0]).close()
        return []

    def awaited(self) -> dict[int, int]:
        """The events to poll for, by descriptor."""
        events: dict[int, int] = {}
        for socket, event, _ in self._waiting:
            events[socket.fileno()] = events.get(socket.fileno(), 0) | event
        return events

    def take_due(self, ready: list[int]) -> list[Request]:
        """Gives back the waiting requests whose socket is ready or closed, to be tried again."""
        due = {-1, *ready}
        waiting = self._waiting
        self._waiting = [each for each in waiting if each[0].fileno() not in due]
        return [request for socket, _, request in waiting if socket.fileno() in due]

    def _accept(self, listener: _socket.socket, name: bytes) -> bytes:
        socket = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        socket.setblocking(False)
        socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._connections[name] = socket
        return name
