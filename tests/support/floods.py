"""A server on loopback that answers with any bytes, however many, and the least of MCP."""

import json
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

EVENTS = "text/event-stream"


class Answer(NamedTuple):
    chunks: object  # an iterable of bytes, which need not end
    kind: str = EVENTS
    gzip: bool = False
    status: int = 200


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


@contextmanager
def flooding(respond):
    """Gives the server's address. `respond` takes a request's JSON, if any, to an `Answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = respond(json.loads(body) if body else None)
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.kind)
            if answer.gzip:
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            with suppress(ConnectionError):
                for chunk in _packed(answer.chunks) if answer.gzip else answer.chunks:
                    self.wfile.write(chunk)

        do_GET = do_DELETE = do_POST

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _packed(chunks):
    packer = zlib.compressobj(1, wbits=31)
    yield from filter(None, map(packer.compress, chunks))
    yield packer.flush()


def mcp(on_call, tools=lambda cursor: {"tools": [{"name": "get", "inputSchema": {}}]}):
    """Makes a `respond`. `on_call` takes a call's id to a result, or to a whole `Answer`."""
    info = {"name": "flood", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}

    def respond(message):
        match message:
            case {"method": "initialize"}:
                result = hello
            case {"method": "tools/list"}:
                result = tools(message.get("params", {}).get("cursor"))
                result["tools"] = [
                    tool | {"inputSchema": {"type": "object", **tool["inputSchema"]}}
                    for tool in result["tools"]
                ]
            case {"method": "tools/call"}:
                result = on_call(message["id"])
            case _:
                return Answer([], status=405 if not message else 400 if "id" in message else 202)
        if isinstance(result, Answer):
            return result
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
        return Answer([body.encode()], "application/json")

    return respond


def mcp_text(text):
    return {"content": [{"type": "text", "text": text}]}
