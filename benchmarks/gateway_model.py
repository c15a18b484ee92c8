"""A model that costs next to nothing: one `calculator` call, then 50 tokens if that gave 42.

It prints a port for each pace. `whole` answers in one write, `quick` gives each token its own,
`paced` waits between them, and `held` stops after the first until `/release` is asked.
"""

import asyncio
import json
from functools import partial

import uvloop
from aiohttp import web

TOKENS = [f"w{number} " for number in range(50)]
PACES = ("whole", "quick", "paced", "held")
PACE_S = 0.01


def event(**fields):
    head = {"id": "bench", "object": "chat.completion.chunk", "created": 0, "model": "bench"}
    return f"data: {json.dumps(head | fields)}\n\n".encode()


def answer(deltas, finish):
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices[0]["delta"]["role"] = "assistant"
    choices.append({"delta": {}, "finish_reason": finish})
    usage = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
    *pieces, last = (event(choices=[{"index": 0, **choice}]) for choice in choices)
    return pieces, last + event(choices=[], usage=usage) + b"data: [DONE]\n\n"


_FUNCTION = {"name": "calculator", "arguments": json.dumps({"expression": "6*7"})}
_CALL = {"index": 0, "id": "call_0", "type": "function", "function": _FUNCTION}
CALLING = answer([{"tool_calls": [_CALL]}], "tool_calls")
TALKING = answer([{"content": token} for token in TOKENS], "stop")
released = asyncio.Event()


async def complete(pace, request):
    last = (await request.json())["messages"][-1]
    if (talks := last["role"] == "tool") and last["content"] != "42":
        raise web.HTTPBadRequest(text=f"The calculator's result is {last['content']!r}, not 42.")
    pieces, ending = TALKING if talks else CALLING
    if pace == "whole":
        return web.Response(body=b"".join([*pieces, ending]), content_type="text/event-stream")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for piece in pieces:
        await response.write(piece)
        if pace == "paced":
            await asyncio.sleep(PACE_S)
        elif pace == "held" and talks:
            await released.wait()
    await response.write_eof(ending)
    return response


async def release(request):
    released.set()
    return web.Response()


async def listen(pace):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", partial(complete, pace))
    app.router.add_post("/release", release)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    return runner.addresses[0][1]


async def main():
    print(json.dumps({pace: await listen(pace) for pace in PACES}), flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main())
