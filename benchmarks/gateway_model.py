"""A model that costs next to nothing: one `calculator` call, then 50 tokens. Prints its port.

The first part of a request's path sets the pace. `/quick` writes each token as soon as it can,
`/paced` waits between them, and `/held` stops after the first until `/release` is asked.
"""

import asyncio
import json

import uvloop
from aiohttp import web

TOKENS = [f"w{number} " for number in range(50)]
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


async def complete(request):
    talks = (await request.json())["messages"][-1]["role"] == "tool"
    pieces, ending = TALKING if talks else CALLING
    pace = request.match_info["pace"]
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


async def main():
    app = web.Application()
    app.add_routes([web.post("/{pace}/v1/chat/completions", complete)])
    app.add_routes([web.post("/release", release)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main())
