"""What the scripted model is told to answer, and what it saw."""

import json
import threading
from dataclasses import dataclass, field
from functools import cached_property


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # text is sent as it is
    id: str | None = None

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Turn:
    text: str | list[str] = ""  # a list gives the exact deltas; text is sent word by word
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    finish: str = "stop"  # or "length", "refusal", and on Messages "pause"
    usage: tuple[int, int] = (10, 5)  # input (cached tokens included) and output
    cached: tuple[int, int] = (0, 0)  # tokens read from the cache, and written to it

    status: int = 200
    error: str | dict = "scripted failure"  # the message, or the whole body, of a failure
    headers: dict = field(default_factory=dict)
    events: list | None = None  # replaces the stream: a dict is an event, bytes go as they are

    delay_s: float = 0  # before the status line
    hold: threading.Event | None = None  # the status line waits for it
    gate: threading.Semaphore | None = None  # each text delta waits for one release
    then: str | None = None  # "stall", "drop", "end" or "error", after `after` text deltas
    after: int = 1


def say(text):
    return Turn(text=text)


def call(name, /, **arguments):
    return Turn(calls=[Call(name, arguments)])


def _text(content):
    if isinstance(content, str):
        return content
    return "\n\n".join(block["text"] for block in content or () if "text" in block)


@dataclass
class Seen:
    """One request, readable in the same way on every wire."""

    wire: str
    raw: bytes = field(repr=False)
    headers: dict = field(repr=False)  # names are case-insensitive
    url: str = ""
    abandoned: bool = False  # the client hung up before the answer was complete

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @cached_property
    def entries(self):
        """The conversation as (role, text); the roles are system, user, assistant and tool."""
        entries = []
        for item in self.body["input" if self.wire == "responses" else "messages"]:
            role, content = item.get("role", "assistant"), item.get("content")
            if item.get("type") == "function_call_output":
                entries.append(("tool", _text(item["output"])))
            elif role == "user" and self.wire == "messages" and isinstance(content, list):
                for block in content:
                    if block["type"] == "tool_result":
                        entries.append(("tool", _text(block.get("content"))))
                    elif block["type"] == "text":
                        entries.append(("user", block["text"]))
            elif role == "assistant" and entries and entries[-1][0] == "assistant":
                entries[-1] = (role, entries[-1][1] + _text(content))
            else:
                entries.append((role, "" if item.get("type") == "reasoning" else _text(content)))
        return entries

    def _texts(self, *roles):
        return [text for role, text in self.entries if role in roles]

    @property
    def model(self):
        return self.body["model"]

    @property
    def system(self):
        given = self.body.get("instructions") or self.body.get("system")
        return _text(given) or "\n\n".join(self._texts("system", "developer"))

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def user_texts(self):
        return self._texts("user")

    @property
    def results(self):
        return self._texts("tool")

    @property
    def last(self):
        return self.entries[-1][1]

    @property
    def turn(self):
        return len(self._texts("assistant"))
