"""Sends a run's events to its client as they come."""

import asyncio
from collections.abc import Callable

from greenroom.platform.errors import TooLarge
from greenroom.platform.runs.calls import MeteredRun
from greenroom.runtime.call import Answer, Call
from greenroom.runtime.events import Event
from greenroom.server.disconnects import while_connected
from greenroom.server.gateway.exchange import Exchange

TICK_S = 2.5  # how often a quiet stream sees whether a keep-alive is due
MAX_UNREAD_BYTES = 64 * 2**20  # that wait for a client which reads too slowly

# The frames that an event becomes, or none. It must not raise.
Translate = Callable[[Event], bytes]


async def relay(exchange: Exchange, run: MeteredRun, call: Call, translate: Translate) -> Answer:
    """Streams a run, and returns with the stream still open for the protocol's last frames.

    No frame waits for another. Those that gather while a write is under way go out as one.
    """
    frames: list[bytes] = []
    loop = asyncio.get_running_loop()
    woken = loop.create_future()  # An `asyncio.Event` costs several times as much for each token.
    timer: asyncio.TimerHandle
    unread = 0

    def wake(*_: object) -> None:
        if not woken.done():
            woken.set_result(None)

    def listen(event: Event) -> None:
        nonlocal unread
        if unread <= MAX_UNREAD_BYTES and (data := translate(event)):
            if not frames:
                wake()
            frames.append(data)
            if (unread := unread + len(data)) > MAX_UNREAD_BYTES:
                frames.clear()
                running.cancel()

    def tick() -> None:
        nonlocal timer
        timer = loop.call_later(TICK_S, tick)
        wake()

    async def write() -> None:
        nonlocal woken, unread
        while frames or not running.done():
            await woken
            if unread > MAX_UNREAD_BYTES:
                return
            woken, data, unread = loop.create_future(), b"".join(frames), 0
            frames.clear()
            await exchange.response.stream(data)

    timer = loop.call_later(TICK_S, tick)
    try:
        async with while_connected(exchange.request, run.run(call, listen)) as running:
            running.add_done_callback(wake)
            # In a task of its own, so that a token does not resume every layer above this one.
            await asyncio.create_task(write())
            if unread > MAX_UNREAD_BYTES:
                raise TooLarge(
                    f"Over {MAX_UNREAD_BYTES >> 20} MB of this stream were not read, so its run "
                    "was stopped. Read faster, or ask for no stream."
                )
            return await running
    finally:
        timer.cancel()
