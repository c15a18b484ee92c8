"""One agent's conversation with its model and its tools, as it is recorded and as it is replayed.

A conversation is a list of steps. Each has what was new in a request, and the reply. A tool's
result, and a subagent's whole conversation, stand in the call that led to them. So the order in
which parallel calls ended leaves no trace.
"""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NoReturn

from greenroom.evals.replay import steps
from greenroom.evals.replay.matching import Masks
from greenroom.evals.replay.steps import present
from greenroom.evals.replay.store import Document, with_texts
from greenroom.evals.replay.tools import (
    Exchanged,
    output_of,
    reaches_outside,
    sent_with,
    works_on_files,
)
from greenroom.models.messages import AssistantMessage, Message, ToolResult, UserMessage
from greenroom.models.model import Model, ModelError, Reply, Request, StreamItem
from greenroom.policy.actions import Edit, Read
from greenroom.runtime.compaction import asks_for_summary
from greenroom.runtime.tasks import Tasks
from greenroom.runtime.thread import Thread
from greenroom.tools.tool import CallContext, Tool, ToolOutput

ANY_MODEL = "as-recorded"  # names the model of a replay that was given none
_TASK_ID = re.compile(r"(?<=task_id: )task-\d+")
_POLL_S = 0.02


@dataclass
class TrialState:
    """What the conversations of one trial share."""

    masks: Masks
    same_start: bool = True  # whether the workspace started as it was recorded
    difference: str = ""  # the first that a replay met
    unfinished: str = ""  # why this recording could not be replayed
    warnings: list[str] = field(default_factory=list)
    said: list[str] = field(default_factory=list)  # by the models, while recording
    ids: "count[int]" = field(default_factory=count)

    def differs(self, text: str) -> NoReturn:
        self.difference = self.difference or text
        raise ModelError(self.difference)


class TrialConversation(ABC):
    """Stands in for one agent's model and wraps its tools, to record or replay a trial."""

    id = ""
    context_window: int | None = None

    def __init__(
        self, title: str, document: Document, trial: TrialState, thread: Thread, tasks: Tasks
    ) -> None:
        self.title = title
        self.document = document
        self.calls: dict[str, Document] = {}  # by their ids in this run
        self._answered: set[str] = set()  # the calls whose results have passed through here
        self._trial = trial
        self._standing: Document = {}
        self._history: list[str] = []
        self._mail: list[tuple[str, str]] = []  # each kind and text, since the last request
        self._thread, self._tasks = thread, tasks

    def tool(self, tool: Tool[Any]) -> Tool[Any]:
        varies = reaches_outside(tool) or works_on_files(tool)
        return Exchanged(tool, self._answer_call) if varies else tool

    def skill_shell(self, shell: Tool[Any]) -> Tool[Any]:
        return Exchanged(shell, self._answer_block)

    @abstractmethod
    async def model(self, own: Model, choose: Callable[[], Awaitable[Model]]) -> Model: ...

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]: ...

    @abstractmethod
    async def read_mail(self) -> None: ...

    @abstractmethod
    async def _exchange(
        self, call: Document, tool: Tool[Any], args: Any, context: CallContext
    ) -> ToolOutput: ...

    @abstractmethod
    def _block(self, command: str) -> Document:
        """Returns the entry for the next run of one of a skill's shell blocks."""

    async def _answer_call(self, tool: Tool[Any], args: Any, context: CallContext) -> ToolOutput:
        if (call := self.calls.get(context.call_id)) is None:  # The runtime's, not the model's.
            call = self._block(tool.spec.name)
        self._answered.add(context.call_id)
        return await self._exchange(call, tool, args, context)

    async def _answer_block(self, tool: Tool[Any], args: Any, context: CallContext) -> ToolOutput:
        return await self._exchange(self._block(args.command), tool, args, context)

    def describe(self, request: Request) -> Document:
        """Returns what is new in a request, and does not come from the recording itself."""
        standing = steps.standing_parts(request)
        step = {key: part for key, part in standing.items() if part != self._standing.get(key, {})}
        history = [message.text for message in request.messages]
        rewritten = history[: len(self._history)] != self._history
        latest = _after_last_reply(request.messages) if self._standing else request.messages
        if asks_for_summary(request):  # It only quotes earlier steps, cut where a secret may be.
            latest = ()
        mail, self._mail = self._mail, []
        sent = [steps.message_document(each) for each in latest if self._is_news(each, mail)]
        self._standing, self._history = standing, history
        news = present(
            messages_left=len(history) if rewritten else 0,
            sent=sent,
            mail=[{kind: text} for kind, text in mail],
        )
        masks = self._trial.masks
        steady: Document = with_texts(
            news, lambda text: masks.without_known_timings(self._local(text))
        )
        return step | steady

    def _is_news(self, message: Message, mail: list[tuple[str, str]]) -> bool:
        if isinstance(message, ToolResult):
            return message.call_id not in self._answered
        return all(message.text != text for _, text in mail)

    def _read(self, message: UserMessage) -> None:
        thread = self._thread
        is_aside = message in thread.asides
        (thread.asides if is_aside else thread.inbox).remove(message)
        thread.add(message)
        self._mail.append(("aside" if is_aside else "text", message.text))

    def _task_ids(self) -> dict[str, str]:
        """Numbers its own tasks from 1. Their real ids also count those that others started."""
        own = (id for id, task in self._tasks.items() if task.parent is self._thread)
        return {id: f"task-{number}" for number, id in enumerate(own, 1)}

    def _local(self, text: str) -> str:
        return _TASK_ID.sub(lambda found: self._task_ids().get(found[0], "task"), text)


class Recording(TrialConversation):
    """Lets everything happen, and writes it down."""

    _live: Model

    async def model(self, own: Model, choose: Callable[[], Awaitable[Model]]) -> Model:
        return self.around(own, await choose())

    def around(self, own: Model, live: Model) -> Model:
        self._live, self.id = live, live.id
        self.document.setdefault("model", own.id)
        self.context_window = self.document.setdefault("window", own.context_window)
        return self

    async def read_mail(self) -> None:
        for message in [*self._thread.asides, *self._thread.inbox]:
            self._read(message)

    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        self.document.setdefault("steps", []).append(step := self.describe(request))
        cause = "a call to the model was cut short"
        try:
            async with aclosing(self._live.stream(request)) as stream:
                async for item in stream:
                    if isinstance(item, Reply):
                        item = steps.as_replayed(item)
                        self._keep(step, item)
                    yield item
        except ModelError as error:
            cause = "a call to the model failed"
            if error.kind == "context_overflow":  # which the loop answers by compacting
                step["reply"] = {"too_long": True}
            raise
        finally:
            if "reply" not in step:
                self._trial.unfinished = cause

    def _keep(self, step: Document, reply: Reply) -> None:
        step["reply"] = document = steps.reply_document(reply)
        self._trial.said += [reply.message.text, *(call.arguments for call in reply.message.calls)]
        for call, written in zip(reply.message.calls, document.get("calls", ()), strict=True):
            self.calls[call.id] = written
            self._answered.discard(call.id)  # Some providers use an id again.
            if task := _task_named(written):
                written["arguments"]["task_id"] = self._task_ids().get(task, task)

    def _block(self, command: str) -> Document:
        self.document.setdefault("commands", []).append(entry := {"command": command})
        return entry

    async def _exchange(
        self, call: Document, tool: Tool[Any], args: Any, context: CallContext
    ) -> ToolOutput:
        try:
            output = await tool.run(args, context)
        except asyncio.CancelledError:
            self._trial.unfinished = f"a call to {tool.spec.name} was cut short"
            raise
        except Exception as error:
            self._note(call, tool, args, context, ToolOutput.of_error(tool.spec.name, error))
            raise
        self._note(call, tool, args, context, output)
        return output

    def _note(
        self, call: Document, tool: Tool[Any], args: Any, context: CallContext, output: ToolOutput
    ) -> None:
        masks = self._trial.masks
        call |= present(**sent_with(tool, context)) | steps.output_document(output)
        if reaches_outside(tool):
            masks.learn(output.text, context.result_limit)
            if len(masks.without_secrets(output.text)) < len(output.text):
                call["length"] = len(output.text)
        elif not isinstance(tool.action(args), Read | Edit):
            call["result"] = masks.without_timings(output.text)


class Replay(TrialConversation):
    """Answers from a recording for as long as the requests are those that were recorded."""

    def __init__(
        self, title: str, document: Document, trial: TrialState, thread: Thread, tasks: Tasks
    ) -> None:
        super().__init__(title, document, trial, thread, tasks)
        self._steps = document.get("steps", [])
        self.id, self.context_window = document["model"], document["window"]
        self._taken = 0
        self._recorded: Document = {"tools": {}, "options": {}}  # the standing parts
        self._blocks = list(document.get("commands", ()))

    async def model(self, own: Model, choose: Callable[[], Awaitable[Model]]) -> Model:
        if difference := self.other_model(own):
            self._trial.differs(difference)
        return self

    def other_model(self, own: Model) -> str | None:
        if own.id.endswith(f"/{ANY_MODEL}") or self._trial.masks.same(self.id, own.id):
            return None
        return f"The recording of {self.title} is of the model {self.id}, not {own.id}."

    async def read_mail(self) -> None:
        """Reads what was read here in the recording, however soon or late it comes this time."""
        thread = self._thread
        due = self._steps[self._taken].get("mail", ()) if self._taken < len(self._steps) else ()
        for entry in due:
            if message := await self._awaited(entry):
                self._read(message)
        for message in [
            each for each in thread.inbox if each.standing
        ]:  # It has no sender to race.
            self._read(message)

    async def _awaited(self, entry: Document) -> UserMessage | None:
        thread, (text,) = self._thread, entry.values()
        while not self._trial.difference:
            for message in thread.asides if "aside" in entry else thread.inbox:
                if self._trial.masks.same(text, self._local(message.text)):
                    return message
            commands = self._tasks.commands.get(thread.id)
            if "aside" in entry and not (commands and commands.running):
                # It tells of a command's end, which this time the agent has seen for itself.
                thread.asides.append(UserMessage.of(text, automatic=True))
                return thread.asides[-1]
            from_above = thread.parent is not None and not thread.inbox
            if "text" in entry and not (self._tasks.children(thread) or from_above):
                return next(iter(thread.inbox), None)
            await asyncio.sleep(_POLL_S)
        return None

    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        if difference := self._trial.difference or self.difference(request):
            self._trial.differs(difference)
        yield self.next_reply()

    def difference(self, request: Request) -> str | None:
        """Describes how a request differs from the next step's."""
        now, place = self.describe(request), f"Step {self._taken + 1} of {self.title}"
        if self._taken == len(self._steps):
            return f"{place} is not in its recording."
        recorded = {key: part for key, part in self._steps[self._taken].items() if key != "reply"}
        self._recorded |= {key: recorded[key] for key in self._standing.keys() & recorded.keys()}
        was, now = self._recorded | recorded, self._standing | now
        found = self._trial.masks.difference(was, now)
        return found and f"{place} differs from its recording, in {found}"

    def next_reply(self) -> Reply:
        document = self._steps[self._taken]["reply"]
        self._taken += 1
        if "too_long" in document:
            raise ModelError("the request is too long for the model", "context_overflow")
        real = {local: id for id, local in self._task_ids().items()}
        written = document.get("calls", [])
        calls = [
            call | {"arguments": call["arguments"] | {"task_id": real.get(task, task)}}
            if (task := _task_named(call))
            else call
            for call in written
        ]
        ids = self._trial.ids
        reply = steps.reply_from(document | {"calls": calls}, self.id, lambda: f"call_{next(ids)}")
        self.calls |= zip((call.id for call in reply.message.calls), written, strict=True)
        return reply

    def _block(self, command: str) -> Document:
        same = self._trial.masks.same
        entry = next((each for each in self._blocks if same(each["command"], command)), None)
        if entry is None:
            self._trial.differs(f"{self.title} runs `{command}`, which is not in its recording.")
        self._blocks.remove(entry)
        return dict(entry)

    async def _exchange(
        self, call: Document, tool: Tool[Any], args: Any, context: CallContext
    ) -> ToolOutput:
        trial, place = self._trial, f"{tool.spec.name} in step {self._taken} of {self.title}"
        if "result" not in call:
            trial.differs(f"The call to {place} did not run when it was recorded.")
        recorded = steps.output_from(call)
        if reaches_outside(tool):
            now = sent_with(tool, context)
            if found := trial.masks.difference({key: call.get(key) for key in now}, now):
                trial.differs(f"The call to {place} differs from its recording, in {found}")
            # It takes the room that its secrets took, so that the history is compacted alike.
            text = recorded.text.ljust(min(call.get("length", 0), context.result_limit + 1))
            trial.masks.learn(text, context.result_limit)
            return replace(recorded, text=text)
        output = await output_of(tool, args, context)
        # With no model to wait for, a background command may not yet have got as far.
        while "ended" in call and "exit_code" not in output.detail and tool.is_polling(""):
            await asyncio.sleep(_POLL_S)
            output = await output_of(tool, args, context)
        if not trial.same_start:
            if found := trial.masks.difference(recorded.text, output.text, "its result"):
                trial.differs(f"The workspace has changed, and {place} differs in {found}")
        elif output.is_error != recorded.is_error:
            how = "failed" if output.is_error else "succeeded"
            trial.warnings.append(f"The call to {place} {how}, unlike when it was recorded.")
        return replace(output, text=recorded.text, is_error=recorded.is_error)


def _after_last_reply(messages: Sequence[Message]) -> Sequence[Message]:
    replies = [at for at, each in enumerate(messages) if isinstance(each, AssistantMessage)]
    return messages[replies[-1] + 1 :] if replies else messages


def _task_named(call: Document) -> str | None:
    """Returns the task to which a call sends a follow-up."""
    named = call["arguments"].get("task_id") if isinstance(call["arguments"], dict) else None
    return named if call["tool"] == "Task" and isinstance(named, str) else None
