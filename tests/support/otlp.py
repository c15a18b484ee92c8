"""An OTLP/HTTP receiver on loopback, which reads the protocol's own protobuf messages."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    proto: object
    resource: dict
    headers: dict

    def __getattr__(self, name):
        value = getattr(self.proto, name)
        return value.hex() if isinstance(value, bytes) else value

    def __getitem__(self, name):
        return _plain(self.proto.attributes).get(name)


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@contextmanager
def receiver():
    """Its `spans` grow as they arrive."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                server.spans += [
                    Span(span, _plain(batch.resource.attributes), self.headers)
                    for batch in ExportTraceServiceRequest.FromString(body).resource_spans
                    for scope in batch.scope_spans
                    for span in scope.spans
                ]
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
