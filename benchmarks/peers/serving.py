"""What the peers and the relay have in common: the agent's task, and the HTTP in front of it.

Each is started as `python -m benchmarks.peers.NAME MODEL_URL`, and prints the port that it serves.
"""

import json
import socket
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse

MODEL, MODEL_URL, MODEL_KEY = "bench", sys.argv[1], "the-model-key"
INSTRUCTIONS = "Use the calculator."


async def calculator(expression: str) -> str:
    """Works out a product, such as 2*3."""
    a, _, b = expression.partition("*")
    return f"{int(a) * int(b)}"


def serve(answer):
    """Streams the text that `answer(question)` yields, as the chunks of a chat completion."""

    async def frames(question):
        async for text in answer(question):
            yield "data: " + json.dumps({"choices": [{"delta": {"content": text}}]}) + "\n\n"

    async def complete(request):
        *_, last = (await request.json())["messages"]
        return StreamingResponse(frames(last["content"]), media_type="text/event-stream")

    app = Starlette()
    app.add_route("/v1/chat/completions", complete, ["POST"])
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        print(listener.getsockname()[1], flush=True)
        config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="warning")
        uvicorn.Server(config).run([listener])
