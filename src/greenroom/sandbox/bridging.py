"""Carries connections from a port inside a sandbox to the host, over the channel.

Nothing is mounted for it, so it works where the engine runs in a virtual machine. The host asks
for each piece of data, so a sandbox cannot make it hold more than one piece for each connection.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from greenroom.sandbox.channel import Channel
from greenroom.sandbox.guest import wire

MOST_CONNECTIONS = 100  # further ones wait their turn
_PAUSE_S = 0.1

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


async def carry_connections(channel: Channel, port: int, target: Path | Handler) -> None:
    """Runs until it is cancelled or the sandbox ends."""
    places = asyncio.Semaphore(MOST_CONNECTIONS)
    connections: set[asyncio.Task[None]] = set()
    try:
        while not channel.closed:
            await places.acquire()
            try:
                [name] = await channel.ask(wire.ACCEPT, port)
            except OSError:  # it has ended, or has no descriptor to spare
                places.release()
                await asyncio.sleep(_PAUSE_S)
                continue
            connections.add(task := asyncio.create_task(_carry(channel, name, target)))
            task.add_done_callback(connections.discard)
            task.add_done_callback(lambda _: places.release())
    finally:
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _carry(channel: Channel, name: bytes, target: Path | Handler) -> None:
    with suppress(OSError):  # nobody may listen there
        async with _connected(target) as outside, asyncio.TaskGroup() as directions:
            directions.create_task(_outwards(channel, name, outside))
            directions.create_task(_inwards(channel, name, outside))
    with suppress(OSError):
        await channel.ask(wire.HANG_UP, name)


@asynccontextmanager
async def _connected(target: Path | Handler) -> AsyncIterator[socket.socket]:
    if isinstance(target, Path):
        with socket.socket(socket.AF_UNIX) as outside:
            outside.setblocking(False)
            await asyncio.get_running_loop().sock_connect(outside, str(target))
            yield outside
        return
    outside, theirs = socket.socketpair()
    with outside:
        outside.setblocking(False)
        reader, writer = await asyncio.open_unix_connection(sock=theirs)
        handling = asyncio.ensure_future(target(reader, writer))
        handling.add_done_callback(lambda _: writer.close())
        try:
            yield outside
        finally:
            handling.cancel()
            await asyncio.wait([handling])


async def _outwards(channel: Channel, name: bytes, outside: socket.socket) -> None:
    how = socket.SHUT_WR
    try:
        while data := (await channel.ask(wire.RECEIVE, name))[0]:
            await asyncio.get_running_loop().sock_sendall(outside, data)
    except OSError:
        how = socket.SHUT_RDWR  # what has arrived, such as a refusal, can still be read
    with suppress(OSError):
        outside.shutdown(how)


async def _inwards(channel: Channel, name: bytes, outside: socket.socket) -> None:
    with suppress(OSError):
        while data := await asyncio.get_running_loop().sock_recv(outside, wire.CHUNK_BYTES):
            while data:
                [sent] = await channel.ask(wire.SEND, name, data)
                data = data[int(sent) :]
    with suppress(OSError):
        await channel.ask(wire.SEND_END, name)
