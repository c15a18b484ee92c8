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
    wake = asyncio.Event()
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle
    unread = 0

    def listen(event: Event) -> None:
        nonlocal unread
        if unread <= MAX_UNREAD_BYTES and (data := translate(event)):
            if not frames:
                wake.set()
            frames.append(data)
            if (unread := unread + len(data)) > MAX_UNREAD_BYTES:
                frames.clear()
                running.cancel()

    def tick() -> None:
        nonlocal timer
        timer = loop.call_later(TICK_S, tick)
        wake.set()

    timer = loop.call_later(TICK_S, tick)
    try:
        async with while_connected(exchange.request, run.run(call, listen)) as running:
            running.add_done_callback(lambda _: wake.set())
            while frames or not running.done():
                await wake.wait()
                wake.clear()
                if unread > MAX_UNREAD_BYTES:
                    break
                data, unread = b"".join(frames), 0
                frames.clear()
                await exchange.response.stream(data)
            if unread > MAX_UNREAD_BYTES:
                raise TooLarge(
                    f"Over {MAX_UNREAD_BYTES >> 20} MB of this stream were not read, so its run "
                    "was stopped. Read faster, or ask for no stream."
                )
            return await running
    finally:
        timer.cancel()
