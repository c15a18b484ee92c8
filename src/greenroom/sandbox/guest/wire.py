"""Messages between the host and a sandbox: a kind, the number of a request, and byte strings.

Nothing richer, because the host reads what the sandbox sends.
"""

HEADER_BYTES = 9
CHUNK_BYTES = 1 << 18  # of a bridged connection

# From the host. Each gets one REPLY or FAILED, and after START come output and EXITED.
SETUP, PLACE, READ, LIST, WRITE, SNAPSHOT, START, SIGNAL, BUSY, STATUS = range(10)
# From the sandbox.
REPLY, FAILED, STDOUT, STDERR, EXITED = range(10, 15)
# From the host, about the bridge's port. The reply comes once the socket is ready.
ACCEPT, RECEIVE, SEND, SEND_END, HANG_UP = PORT_REQUESTS = range(15, 20)

PLAIN, EXECUTABLE, LINK = b"f", b"x", b"l"


def message(kind: int, number: int, fields: list[bytes]) -> bytes:
    body = b"".join(part for field in fields for part in (len(field).to_bytes(4, "big"), field))
    return bytes([kind]) + number.to_bytes(4, "big") + len(body).to_bytes(4, "big") + body


def parse_header(header: bytes) -> tuple[int, int, int]:
    """The kind, the number and the size of the body."""
    return header[0], int.from_bytes(header[1:5], "big"), int.from_bytes(header[5:9], "big")


def parse_body(body: bytes, most_fields: float = float("inf")) -> list[bytes]:
    fields: list[bytes] = []
    start = 0
    while start < len(body):
        if len(fields) >= most_fields:
            raise ValueError("too many fields")
        end = start + 4 + int.from_bytes(body[start : start + 4], "big")
        fields.append(body[start + 4 : end])
        start = end
    return fields


def failure(error: OSError) -> bytes:
    return f"{error.errno or 5} {error.strerror or error}".encode(errors="replace")


def parse_failure(field: bytes) -> OSError:
    number, _, text = field.decode(errors="replace").partition(" ")
    return OSError(int(number), text)
