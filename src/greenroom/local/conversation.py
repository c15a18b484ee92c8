"""Looks at a session's conversation as a whole: what fills the window, and a copy to keep."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from greenroom.atomic import replace_file
from greenroom.errors import GreenroomError
from greenroom.local.session import Session, require_own_loop
from greenroom.local.vault import known_secrets
from greenroom.masking import redact
from greenroom.models.messages import (
    AssistantMessage,
    Image,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from greenroom.models.tokens import estimate_tokens
from greenroom.policy.mcp_names import PREFIX
from greenroom.runtime.compaction import standing_names
from greenroom.runtime.events import Event, HistoryReplaced, MessageAdded
from greenroom.runtime.labels import call_label
from greenroom.runtime.transcript import history, is_prompt
from greenroom.text import printable

Parts = dict[str, Counter[str]]  # the tokens of each part, by what in it takes them


def whole_history(session: Session) -> list[Message]:
    """Returns the main agent's messages as they were before any compaction."""
    store = session.host.store
    if store.broken or not store.resumable:
        return list(session.thread.messages)
    kept: list[Event] = []
    rewound: list[list[Event]] = []
    for event in store.read().events:
        match event:
            case HistoryReplaced(messages, "rewind", int(prompts)):
                rewound.append(kept)
                kept = _before_prompt(kept, prompts, messages)
            case HistoryReplaced(cause="redo") if rewound:
                kept = rewound.pop()
            case HistoryReplaced(cause="compaction"):
                pass
            case _:
                kept.append(event)
    return history(kept)[0]


def _before_prompt(log: list[Event], number: int, left: Sequence[Message]) -> list[Event]:
    """Cuts the log before a prompt, and before its context: what the rewind has not `left`."""
    prompts = [at for at, event in enumerate(log) if is_prompt(event)]
    kept = log[: prompts[number] if number < len(prompts) else None]
    while kept and isinstance(last := kept[-1], MessageAdded):
        if last.message.role != "user" or not last.message.automatic or last.message in left:
            break
        kept.pop()
    return kept


def calls_with_results(messages: Sequence[Message]) -> Iterator[tuple[ToolCall, ToolResult]]:
    calls: dict[str, ToolCall] = {}
    for message in messages:
        if isinstance(message, AssistantMessage):
            calls = {call.id: call for call in message.calls}
        elif isinstance(message, ToolResult) and message.call_id in calls:
            yield calls[message.call_id], message


def masker(session: Session) -> Callable[[str], str]:
    """Makes a function that masks the session's secrets, and whatever has the shape of one."""
    known = known_secrets(session.project.settings.connections)
    return lambda text: redact(known.scrub(text))


async def window_parts(session: Session) -> Parts:
    """Estimates what the main agent's next request holds."""
    require_own_loop(session.agent)
    setup = await session.main.latest_setup(again=not session.busy)
    names = ("system prompt", "instructions", "tools", "MCP tools", "messages", "tool results")
    parts: Parts = {name: Counter() for name in names}
    system = setup.system
    for file in (each for top in session.project.instructions for each in top.walk()):
        if file.text and file.text in system:
            system = system.replace(file.text, "", 1)
            parts["instructions"][file.name] = estimate_tokens(file.text)
    parts["system prompt"][""] = estimate_tokens(system)
    for tool in setup.toolbox.specs:
        size = estimate_tokens(f"{tool.name}{tool.description}{tool.parameters}")
        if tool.name.startswith(PREFIX):
            parts["MCP tools"][tool.name.split("__")[1]] += size
        else:
            parts["tools"][tool.name] += size
    messages = session.thread.messages
    standing = standing_names(messages)
    called = {id(result): call.name for call, result in calls_with_results(messages)}
    for index, message in enumerate(messages):
        if index in standing:
            part, item = "instructions", standing[index]
        elif isinstance(message, ToolResult):
            part, item = "tool results", called.get(id(message), "")
        elif isinstance(message, UserMessage):
            part, item = "messages", "reports and summaries" if message.automatic else "yours"
        else:
            part, item = "messages", "the agent's"
        parts[part][item] += estimate_tokens(message)
    return {name: items for name, items in parts.items() if items.total()}


def export(session: Session, path: Path, *, overwrite: bool = False) -> None:
    """Writes the conversation as markdown. Raises `FileExistsError` rather than replace a file."""
    if session.busy:
        raise GreenroomError("Wait for the turn to end, or interrupt it, and then export.")
    if not (messages := whole_history(session)):
        raise GreenroomError("There is nothing to export yet.")
    facts = f"Session {session.id}, on {session.model.id}."
    sections = [f"# A conversation with {session.agent.name}", facts]
    sections += _sections(messages, session.agent.name)
    text = printable("\n\n".join(map(masker(session), sections))) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GreenroomError(f"Cannot make the folder {path.parent}: {error.strerror}.") from None
    try:
        if not (overwrite or path.is_dir()):
            path.touch(exist_ok=False)
        replace_file(path, text)
    except FileExistsError:
        raise
    except OSError as error:
        raise GreenroomError(f"Cannot write {path}: {error.strerror}.") from None


def _sections(messages: Sequence[Message], agent: str) -> Iterator[str]:
    called = {id(result): call for call, result in calls_with_results(messages)}
    speaker = None
    for message in messages:
        if isinstance(message, UserMessage) and message.automatic:
            yield _folded("Told to the agent", message.text)
            continue
        if speaker != (speaker := "You" if isinstance(message, UserMessage) else agent):
            yield f"## {speaker}"
        if isinstance(message, ToolResult):
            call = called[id(message)]
            yield _folded(call_label(call), call.arguments, message.text)
        elif message.text.strip():
            yield message.text.strip()
        yield from ("*An image is left out.*" for part in message.parts if isinstance(part, Image))


def _folded(title: str, *texts: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", "\n".join(texts)))]) + "`"
    blocks = "".join(f"{fence}\n{text.rstrip()}\n{fence}\n\n" for text in texts)
    return f"<details><summary>{html.escape(title)}</summary>\n\n{blocks}</details>"
