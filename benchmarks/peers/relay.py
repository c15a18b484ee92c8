"""The turn with no framework, and no keys, checks or records: the cost of passing it through."""

import json
from functools import cache

import aiohttp

from benchmarks.peers.serving import MODEL, MODEL_URL, calculator, serve

URL = f"{MODEL_URL}/chat/completions"
TOOLS = [{"type": "function", "function": {"name": calculator.__name__}}]


@cache
def pool():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def answer(question):
    history = [{"role": "user", "content": question}]
    request = {"model": MODEL, "messages": history, "tools": TOOLS, "stream": True}
    asked = 0
    while asked < len(history):  # A tool's result is a reason to ask again.
        asked = len(history)
        async with pool().post(URL, json=request) as reply:
            async for line in reply.content:
                if not line.startswith(b"data: {"):
                    continue
                for choice in json.loads(line.removeprefix(b"data: "))["choices"]:
                    delta = choice["delta"]
                    if text := delta.get("content"):
                        yield text
                    for call in delta.get("tool_calls", ()):
                        arguments = json.loads(call["function"]["arguments"])
                        history.append({"role": "tool", "content": await calculator(**arguments)})


if __name__ == "__main__":
    serve(answer)
