"""The port inside a sandbox that leads to a socket of the host."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from greenroom.sandbox import bridging
from greenroom.sandbox.backends import open_sandbox
from greenroom.sandbox.plan import Bridge

CONNECT = "import socket\nconnect = lambda: socket.create_connection(('127.0.0.1', 8080))\n"


@asynccontextmanager
async def bridged(serve):
    async def handle(reader, writer):
        try:
            await serve(reader, writer)
        finally:
            writer.close()

    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        async with (
            await asyncio.start_unix_server(handle, socket),
            await open_sandbox(bridges=[Bridge(socket, 8080)]) as box,
        ):
            yield box


async def python(box, script):
    done = await box.run("python3 -", stdin=(CONNECT + script).encode(), timeout_s=60)
    assert (done.exit_code, done.stderr) == (0, "")
    return done.stdout


async def echo_at_the_end(reader, writer):
    writer.write(await reader.read())
    await writer.drain()


async def test_large_data_goes_both_ways_at_once_with_no_socket_mounted(backend):
    script = """
import os
from concurrent.futures import ThreadPoolExecutor
def talk(size):
    data, line = os.urandom(size), connect()
    line.sendall(data)
    line.shutdown(socket.SHUT_WR)
    return line.makefile("rb").read() == data
print(list(ThreadPoolExecutor(4).map(talk, [0, 1, 300_000, 12_000_000])))
"""
    async with bridged(echo_at_the_end) as box:
        assert await python(box, script) == "[True, True, True, True]\n"
        sockets = await box.run("find / -path /proc -prune -o -path /usr -prune -o -type s -print")
    assert sockets.stdout == ""


async def test_a_client_that_does_not_read_holds_up_only_its_own_connection(bubblewrap):
    written = 0

    async def flood_or_greet(reader, writer):
        nonlocal written
        if await reader.readline() == b"flood\n":
            while not writer.is_closing():
                writer.write(bytes(1 << 20))
                written += 1
                await asyncio.gather(writer.drain(), return_exceptions=True)
            return
        writer.write(b"hello")

    script = """
stuck = connect()
stuck.sendall(b"flood\\n")
for _ in range(200):
    with connect() as other:
        other.sendall(b"greet\\n")
        assert other.recv(5) == b"hello"
"""
    async with bridged(flood_or_greet) as box:
        await python(box, script)
    assert 0 < written < 32


async def test_connections_past_the_limit_wait_their_turn(bubblewrap, monkeypatch):
    monkeypatch.setattr(bridging, "MOST_CONNECTIONS", 2)
    open_now, counts = set(), []

    async def count(reader, writer):
        open_now.add(writer)
        counts.append(len(open_now))
        writer.write(b"!")
        await reader.read()
        open_now.remove(writer)

    script = """
lines = [connect() for _ in range(6)]
for line, following in zip(lines, lines[1:]):
    following.recv(1)
    line.close()
"""
    async with bridged(count) as box:
        await python(box, script)
    assert len(counts) == 6 and max(counts) == 2


async def test_a_refusal_reaches_a_client_that_is_still_sending(bubblewrap):
    async def refuse(reader, writer):
        await reader.read(1)
        writer.write(b"too large")

    script = """
line = connect()
try:
    while True:
        line.sendall(bytes(1 << 20))
except OSError:
    print(line.recv(100))
"""
    async with bridged(refuse) as box:
        assert await python(box, script) == "b'too large'\n"


async def test_closing_the_sandbox_hangs_up(bubblewrap):
    connected, ended = asyncio.Event(), asyncio.Event()

    async def wait(reader, writer):
        connected.set()
        await reader.read()
        ended.set()

    async with bridged(wait) as box:
        await box.start("cat </dev/tcp/127.0.0.1/8080")
        await connected.wait()
        await box.aclose()
        await ended.wait()


async def test_with_nobody_outside_the_connection_ends(bubblewrap, tmp_path):
    async with await open_sandbox(bridges=[Bridge(tmp_path / "none", 8080)]) as box:
        assert await python(box, "print(connect().recv(1))") == "b''\n"
