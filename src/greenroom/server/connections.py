"""Bounds on one connection, which uvicorn's parser does not have."""

import asyncio
import json

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 2**10
MAX_PIPELINED = 100
IDLE_S = 75  # longer than proxies and SDKs keep a connection, so that they are the ones to close it
LEAST_BYTES = 16 * 2**10  # of a body that is under way, in each `IDLE_S`

_HEAD_TOO_LARGE = f"The request's address and headers are over {MAX_HEAD_BYTES >> 10} KB."


class BoundedConnection(HttpToolsProtocol):
    """Ends a connection whose head is too large, or whose client has stopped sending or reading."""

    _head_bytes = 0  # since the parser last passed anything on, so trailers count too
    _body_bytes = 0
    _steps = 0  # heads and answers that have ended, and times that the client has caught up
    _refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch = self.loop.call_later(IDLE_S, self._end_if_stalled, self._progress())

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not (self._refused or self.transport.is_closing()):
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if len(self.pipeline) > MAX_PIPELINED:
                self._abort()
            elif self._head_bytes >= MAX_HEAD_BYTES:
                self._refuse_head()

    def on_headers_complete(self) -> None:
        self._head_bytes, self._steps = 0, self._steps + 1
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes, self._body_bytes = 0, self._body_bytes + len(body)
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._steps += 1
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._steps += 1
        super().resume_writing()

    def _refuse_head(self) -> None:
        if self.cycle and not self.cycle.response_complete:  # No answer may come inside another.
            self._abort()
            return
        body = json.dumps({"detail": _HEAD_TOO_LARGE}).encode()
        self.transport.write(
            b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
            b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        self.transport.write_eof()  # Closing on a client that is still sending would reset it.
        self._refused = True

    def _progress(self) -> tuple[int, int, int]:
        return self._steps, self._body_bytes // LEAST_BYTES, self.transport.get_write_buffer_size()

    def _end_if_stalled(self, before: tuple[int, int, int]) -> None:
        cycle, progress = self.cycle, self._progress()
        is_sending = (
            not cycle or cycle.response_complete or (cycle.more_body and not self.flow.read_paused)
        )
        if progress == before and (is_sending or self.transport.get_write_buffer_size()):
            self._abort()
        else:
            self._watch = self.loop.call_later(IDLE_S, self._end_if_stalled, progress)

    def _abort(self) -> None:
        self.pipeline.clear()
        self.transport.abort()
