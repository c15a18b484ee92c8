"""Reads AG-UI's events. It takes null fields, older names and events that it does not know."""

import json
from typing import Any

from greenroom.models.messages import ToolCall
from greenroom.models.model import ModelError
from greenroom.models.usage import Usage
from greenroom.runtime.call import ExternalRun
from greenroom.runtime.events import Outcome, RunFinished, RunStarted, Status, TaskInfo
from greenroom.runtime.remote.inbound import Inbound
from greenroom.runtime.remote.turns import TurnBuilder, Voice
from greenroom.runtime.remote.usage import EVENT_NAMES, read_usage
from greenroom.runtime.tasks import Task

Event = dict[str, Any]

_VOICES: dict[str, Voice] = {
    "TEXT_MESSAGE": "text",
    "REASONING_MESSAGE": "reasoning",
    "THINKING_TEXT_MESSAGE": "reasoning",
}
_MOST_PARTS = 10_000  # messages, tool calls and subagents of one run
_MOST_DEPTH = 20  # of subagents within subagents


class EventReader:
    def __init__(self, run: ExternalRun, model: str, inbound: Inbound, sent_ids: set[str]) -> None:
        theirs = {tool.name for tool in run.call.client_tools}
        self.main = TurnBuilder(run.thread, model, inbound, theirs, self._count_part)
        self.finished = False
        self.usage: Usage | None = None
        self._run = run
        self._model = model
        self._inbound = inbound
        self._sent_ids = sent_ids
        self._subagents: dict[str, tuple[Task, TurnBuilder]] = {}
        self._chunk: tuple[TurnBuilder, str, str] | None = None  # who is sending what in chunks
        self._not_its_own: set[str] = set()  # messages in another role than the assistant's
        self._parts = 0
        self._depths: dict[str, int] = {}
        self._unstreamed = ""  # an answer that came whole

    def read(self, event: Event) -> None:
        """Takes in one event, and raises `ModelError` when the run has failed."""
        type = _text(event, "type")
        family, _, phase = type.rpartition("_")
        subagent = _text(event, "subagentRunId")
        builder = self._subagents[subagent][1] if subagent in self._subagents else self.main
        if family in _VOICES or (family == "TOOL_CALL" and phase != "RESULT"):
            self._stream(builder, family, phase, event)
            return
        match type:
            case "TOOL_CALL_RESULT":
                builder.take_result(_text(event, "toolCallId"), _content(event.get("content")))
            case "REASONING_ENCRYPTED_VALUE":
                builder.encrypted[_text(event, "entityId")] = _text(event, "encryptedValue")
            case "SUBAGENT_STARTED" if subagent and subagent not in self._subagents:
                self._start_subagent(subagent, event)
            case "SUBAGENT_FINISHED":
                self._end_subagent(subagent, "done")
            case "SUBAGENT_ERROR":
                self._end_subagent(subagent, "error", _text(event, "message"))
            case "MESSAGES_SNAPSHOT":
                self._unstreamed = self._last_answer(event.get("messages"))
            case "CUSTOM" if event.get("name") in EVENT_NAMES:
                if usage := read_usage(event.get("value")):
                    self.usage = usage + (self.usage or Usage())
            case "RUN_ERROR":
                self.usage = read_usage(event.get("usage")) or self.usage
                raise ModelError(f"it reported an error: {_text(event, 'message') or 'no reason'}")
            case "RUN_FINISHED":
                self._finish(event)

    def close(self) -> tuple[ToolCall, ...]:
        """Returns the calls that are left for the caller to run."""
        for id in reversed(list(self._subagents)):
            self._end_subagent(id, "done" if self.finished else "cancelled")
        pending = self.main.close(finished=self.finished)
        if self.finished and not pending and not self.main.text:
            self.main.say("text", "", self._unstreamed)
            self.main.close(finished=True)
        return pending

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts > _MOST_PARTS and not self.finished:
            raise ModelError(f"it sent more than {_MOST_PARTS:,} messages, calls and subagents")

    def _stream(self, builder: TurnBuilder, family: str, phase: str, event: Event) -> None:
        id = _text(event, "toolCallId" if family == "TOOL_CALL" else "messageId")
        # A chunk has no end of its own: it goes on from the one before it, or ends that one.
        if self._chunk:
            if phase == "CHUNK" and family == self._chunk[1] and id in ("", self._chunk[2]):
                builder, _, id = self._chunk
            else:
                _end(*self._chunk)
        self._chunk = (builder, family, id) if phase == "CHUNK" else None
        if _text(event, "role") in ("user", "system", "developer"):
            self._not_its_own.add(id)
        if phase == "END":
            _end(builder, family, id)
        elif family == "TOOL_CALL":
            builder.write_call(id, _text(event, "toolCallName"), _text(event, "delta"))
        elif id not in self._not_its_own:
            builder.say(_VOICES[family], id, _text(event, "delta"))

    def _finish(self, event: Event) -> None:
        result = event.get("result")
        within_result = result.get("usage") if isinstance(result, dict) else None
        # The total at the end repeats what came along the way.
        self.usage = read_usage(event.get("usage") or within_result) or self.usage
        match event.get("outcome"):
            case {"type": "interrupt", "interrupts": [{"message": str(question)}, *_]}:
                raise ModelError(f"it stopped to ask, and no answer can be passed on: {question}")
            case {"type": "interrupt"} | "interrupt":
                raise ModelError("it stopped to ask, and no answer can be passed on")
            case {"type": "cancelled"}:
                raise ModelError("it cancelled its run")
        if not (self._unstreamed or within_result):
            self._unstreamed = _content(result)
        self.finished = True

    def _last_answer(self, messages: Any) -> str:
        match messages:
            case [*_, {"role": "assistant", "id": str(id)} as last] if id not in self._sent_ids:
                return _content(last.get("content"))
        return ""

    def _start_subagent(self, id: str, event: Event) -> None:
        name, description, call_id = (
            self._inbound.text(_text(event, key))
            for key in ("name", "description", "parentToolCallId")
        )
        tasks, above = self._run.tasks, self._subagents.get(_text(event, "parentSubagentRunId"))
        self._count_part()
        self._depths[id] = self._depths[event["parentSubagentRunId"]] + 1 if above else 1
        if self._depths[id] > _MOST_DEPTH:
            raise ModelError(f"its subagents are more than {_MOST_DEPTH} deep")
        info = TaskInfo(tasks.next_id(), name, description, call_id=call_id)
        task = tasks.add(info, above[0].thread if above else self._run.thread, _runs_elsewhere)
        builder = TurnBuilder(task.thread, self._model, self._inbound, set(), self._count_part)
        self._subagents[id] = task, builder
        task.update(status="running")
        task.thread.emit(RunStarted(name, self._model))

    def _end_subagent(self, id: str, status: Status, reason: str = "") -> None:
        if id in self._subagents:
            task, builder = self._subagents.pop(id)
            builder.close(finished=status == "done")
            reason = self._inbound.text(reason)
            task.thread.emit(RunFinished(Outcome(status, builder.text, reason, builder.turns)))
            task.update(status=status, report=reason or builder.text)


async def _runs_elsewhere(task: Task) -> Outcome:
    return Outcome("error", "", "only the remote agent can give its subagent work")


def _end(builder: TurnBuilder, family: str, id: str) -> None:
    if family == "TOOL_CALL":
        builder.end_call(id)
    else:
        builder.end_words(_VOICES[family], id)


def _text(event: Event, key: str) -> str:
    value = event.get(key)
    return value if isinstance(value, str) else ""


def _content(content: Any) -> str:
    match content:
        case None | str():
            return content or ""
        case [{"type": str()}, *_]:
            return "\n\n".join(filter(None, (_text(p, "text") for p in content if type(p) is dict)))
    return json.dumps(content, ensure_ascii=False)
