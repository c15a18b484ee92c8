"""Agents on loopback that speak AG-UI, for tests of remote agents.

with RemoteAgent() as remote:    # or PydanticAgent(), which another framework serves
    platform.staged("support", remote={"url": remote.url})
    remote.script("Hello", run(*tool("c1", "look", "{}", result="42"), *text("It is 42")))
"""

import asyncio
import json
import socket
import threading
from dataclasses import dataclass, field
from inspect import isfunction

import uvicorn
from ag_ui.core import RunAgentInput
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

STALL = object()  # in a list of events: nothing more comes until the client leaves


def event(type, **fields):
    return {"type": type, **fields}


def text(*deltas, id="m1", family="TEXT_MESSAGE", **fields):
    return [
        event(f"{family}_START", messageId=id, **fields),
        *(event(f"{family}_CONTENT", messageId=id, delta=each, **fields) for each in deltas),
        event(f"{family}_END", messageId=id, **fields),
    ]


def tool(id, name, *deltas, result=None, **fields):
    fields["toolCallId"] = id
    answer = event("TOOL_CALL_RESULT", messageId=f"r-{id}", content=result, **fields)
    return [
        event("TOOL_CALL_START", toolCallName=name, **fields),
        *(event("TOOL_CALL_ARGS", delta=each, **fields) for each in deltas),
        event("TOOL_CALL_END", **fields),
        *([answer] if result is not None else []),
    ]


def run(*events, **finish):
    ids = {"threadId": "t", "runId": "r"}
    return [event("RUN_STARTED", **ids), *events, event("RUN_FINISHED", **ids, **finish)]


@dataclass
class Received:
    path: str
    headers: dict
    raw: str
    left: threading.Event = field(default_factory=threading.Event)  # the stream is over

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def said(self):
        """The content of the last message."""
        return self.body["messages"][-1]["content"]


class _Server:
    """In a thread of its own, so that it serves sync and async tests alike. Any path will do."""

    def __enter__(self):
        self.requests = []
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/agui"
        options = {"lifespan": "off", "log_config": None, "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(uvicorn.Config(self._app, interface="asgi3", **options))
        self._thread = threading.Thread(target=asyncio.run, args=[self._server.serve([listener])])
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._server.should_exit = True
        self._thread.join()

    async def _app(self, scope, receive, send):
        request = Request(scope, receive)
        received = Received(scope["path"], dict(request.headers), (await request.body()).decode())
        self.requests.append(received)
        try:
            await (await self._respond(request, received))(scope, receive, send)
        finally:
            received.left.set()


class RemoteAgent(_Server):
    """Answers as scripted, and after that with "You said: " and the last message."""

    def __init__(self):
        self._answers = []

    def script(self, *answers):
        """Each is text, events (bytes go as they are), a `Response`, or a function to one."""
        self._answers += answers

    async def _respond(self, request, received):
        RunAgentInput.model_validate_json(received.raw)
        answer = self._answers.pop(0) if self._answers else f"You said: {received.said}"
        answer = answer(received) if isfunction(answer) else answer
        if isinstance(answer, Response):
            return answer
        events = run(*text(answer)) if isinstance(answer, str) else answer
        return StreamingResponse(_frames(events), media_type="text/event-stream")


async def _frames(events):
    for each in events:
        if each is STALL:
            await asyncio.Event().wait()
        yield each if isinstance(each, bytes) else f"data: {json.dumps(each)}\n\n"


class PydanticAgent(_Server):
    """Pydantic AI's AG-UI adapter, on a scripted model, with one tool of its own: `look_up`.

    Told "call TOOL TEXT", it calls that tool, its own or the caller's, with `{"query": TEXT}`, and
    reports the result. Told "fail", it raises. Anything else it repeats after "You said: ".
    """

    def __init__(self):
        from pydantic_ai import Agent
        from pydantic_ai.models.function import FunctionModel

        self._agent = Agent(FunctionModel(stream_function=_scripted_model))

        @self._agent.tool_plain
        async def look_up(query: str) -> str:
            return f"{query} is a customer"

    async def _respond(self, request, received):
        from pydantic_ai.ui.ag_ui import AGUIAdapter

        return await AGUIAdapter.dispatch_request(request, agent=self._agent)


async def _scripted_model(messages, info):
    from pydantic_ai.models.function import DeltaToolCall

    last = messages[-1].parts[-1]
    said = str(last.content)
    if last.part_kind == "tool-return":
        answer = f"The tool said: {said}"
    elif said == "fail":
        raise RuntimeError("the model is away")
    elif said.startswith("call "):
        _, name, query = said.split(" ", 2)
        yield {0: DeltaToolCall(name, json.dumps({"query": query}))}
        return
    else:
        answer = f"You said: {said}"
    for start in range(0, len(answer), 3):  # which cuts every mask
        yield answer[start : start + 3]
