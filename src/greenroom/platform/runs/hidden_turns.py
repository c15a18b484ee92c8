"""Keeps the turns of a run that its caller does not see, so that any replica can go on.

A caller that runs tools sends back only the calls that it was given. The agent's own calls, their
results and its reasoning are stored, and the ids of the caller's calls say where.
"""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import sqlalchemy as sa

from greenroom.models.messages import AssistantMessage, Message, Reasoning, ToolCall, ToolResult
from greenroom.platform.core.operations import Actor
from greenroom.platform.runs import event_log
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.owners import owner_of
from greenroom.platform.storage.tables import logs
from greenroom.runtime.call import Answer
from greenroom.runtime.events import MessageAdded, ToolFinished
from greenroom.runtime.history import without_reasoning
from greenroom.runtime.transcript import decode

MAX_RESTORED = 1000  # the latest of one conversation

_CALL_ID = re.compile(r"(call_gr[0-9a-f]{24})_[0-9]+")


@dataclass(frozen=True, slots=True)
class _HiddenTurns:
    """The last record of their log. Only 0.1.0 stored `messages` here, and not as events."""

    bundle: str
    pending: tuple[str, ...]  # the model's own ids, to which its reasoning may be bound
    messages: tuple[Message, ...] = ()
    type: Literal["hidden_turns"] = "hidden_turns"


async def hand_over(actor: Actor, live: Live, answer: Answer) -> list[ToolCall]:
    """Returns the calls that the caller is to run, after storing what it cannot send back."""
    if not answer.pending or not _hides_anything(answer):
        return list(answer.pending)
    id, added = f"call_gr{secrets.token_hex(12)}", answer.added
    names = {call.id: call.name for m in added if m.role == "assistant" for call in m.calls}
    log = [
        *(
            ToolFinished(names[m.call_id], m) if m.role == "tool" else MessageAdded(m)
            for m in added
        ),
        _HiddenTurns(live.bundle.hash, tuple(call.id for call in answer.pending)),
    ]
    with suppress(sa.exc.IntegrityError):  # The agent was deleted as it ran.
        await event_log.keep(actor.platform, id, live.bundle.slug, owner_of(actor, live), log)
    return [replace(call, id=f"{id}_{index}") for index, call in enumerate(answer.pending)]


async def restored(actor: Actor, live: Live, messages: Sequence[Message]) -> Sequence[Message]:
    """Puts the stored turns back in a conversation. Where they are gone, it stays as sent."""
    if not (ids := hidden_in(messages)):
        return messages
    own = sa.select(logs.c.id).where(
        logs.c.id.in_(ids[-MAX_RESTORED:]), event_log.kept_for(owner_of(actor, live))
    )

    def read(db: sa.Connection) -> dict[str, _HiddenTurns]:
        event_log.require_readable(db, own)
        stored = event_log.read_whole(db, actor.platform.cipher, own)
        return {id: _turns_of(log) for id, log in stored.items()}

    found = await actor.platform.database.read(read)
    whole = _spliced(_without_own_calls(messages, found), found)
    intact = all(id in found and found[id].bundle == live.bundle.hash for id in ids)
    return whole if intact else without_reasoning(whole)


def hidden_in(messages: Sequence[Message]) -> list[str]:
    """Returns the ids of the logs that a conversation's calls refer to."""
    return [id for message in messages if (id := _stored_id(message))]


def _turns_of(log: list[event_log.Stored]) -> _HiddenTurns:
    *said, last = (stored.document for stored in log)
    messages = [event.get("message") or event["result"] for event in said]
    return decode(_HiddenTurns, last | {"messages": messages or last["messages"]})


def _without_own_calls(
    messages: Sequence[Message], found: dict[str, _HiddenTurns]
) -> list[Message]:
    """Drops the agent's own calls where the stored turns have them too.

    An AG-UI client is shown those calls, and sends them back.
    """
    kept: dict[int, Message] = {}
    results: dict[str, int] = {}  # where each call's result is
    own: set[str] = set()  # of the stored turns that the walk, which goes backwards, is in
    for index, message in reversed(list(enumerate(messages))):
        kept[index] = message
        if isinstance(message, ToolResult):
            results[message.call_id] = index
        elif not isinstance(message, AssistantMessage):
            own = set()
        else:
            if stored := found.get(_stored_id(message)):
                own = {m.call_id for m in stored.messages if isinstance(m, ToolResult)}
            shown = own & {call.id for call in message.calls}
            own -= shown
            for id in shown & results.keys():
                del kept[results.pop(id)]
            if shown and stored:
                rest = (p for p in message.parts if not (isinstance(p, ToolCall) and p.id in shown))
                kept[index] = replace(message, parts=tuple(rest))
            elif shown:
                del kept[index]
    return [*reversed(kept.values())]


def _spliced(messages: Sequence[Message], found: dict[str, _HiddenTurns]) -> list[Message]:
    whole: list[Message] = []
    model_ids: dict[str, str] = {}
    unused = dict(found)  # Each is put back once, however often a caller repeats its id.
    for message in messages:
        if isinstance(message, ToolResult):
            whole.append(replace(message, call_id=model_ids.get(message.call_id, message.call_id)))
            continue
        id = _stored_id(message)
        stored = unused.pop(id, None)
        model_ids = {f"{id}_{n}": own for n, own in enumerate(stored.pending)} if stored else {}
        sent = {call.id for call in message.calls} if message.role == "assistant" else set()
        if stored and sent == model_ids.keys():
            whole += stored.messages
        else:  # also when the caller has dropped some of the calls
            model_ids = {}
            whole.append(message)
    return _in_call_order(whole)


def _in_call_order(messages: list[Message]) -> list[Message]:
    places: dict[str, int] = {}
    keyed: list[tuple[tuple[int, int], Message]] = []
    turn = 0
    for message in messages:
        if isinstance(message, ToolResult):
            keyed.append(((turn, places.get(message.call_id, 0)), message))
            continue
        turn += 1
        calls = message.calls if isinstance(message, AssistantMessage) else []
        places = {call.id: place for place, call in enumerate(calls)}
        keyed.append(((turn, 0), message))
    return [message for _, message in sorted(keyed, key=lambda pair: pair[0])]


def _hides_anything(answer: Answer) -> bool:
    first, *others = answer.added
    if others or not isinstance(first, AssistantMessage):
        return True
    return any(isinstance(part, Reasoning) or part.opaque for part in first.parts)


def _stored_id(message: Message) -> str:
    calls = message.calls if isinstance(message, AssistantMessage) else []
    match = _CALL_ID.fullmatch(calls[-1].id) if calls else None
    return match[1] if match else ""
