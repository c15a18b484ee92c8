"""The agent loop: ask the model, run its calls, repeat until it answers or a limit is reached."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from greenroom.errors import GreenroomError
from greenroom.models.messages import AssistantMessage, Text, ToolCall, UserMessage
from greenroom.models.model import (
    Delta,
    Model,
    ModelError,
    Options,
    Remark,
    Reply,
    Request,
    Retry,
    ToolSpec,
)
from greenroom.models.usage import Usage
from greenroom.runtime import events
from greenroom.runtime.budget import CostLimitReached
from greenroom.runtime.compaction import SummaryHooks, compact
from greenroom.runtime.events import Limit, Outcome, Status
from greenroom.runtime.history import without_reasoning
from greenroom.runtime.progress import RepeatWatch
from greenroom.runtime.thread import Halted, Thread, Waiting
from greenroom.runtime.toolbox import Toolbox
from greenroom.text import counted

MAX_BAD_TURNS = 3  # empty answers, or unreadable calls, in a row
_CALL_AGAIN = "Your tool call was unreadable and did not run{}\nMake it again, as a tool call."
_NUDGE = UserMessage.of("Your answer was empty. Go on, or give your answer.", automatic=True)
_GO_ON = UserMessage.of("Your work was paused. Go on from where it stopped.", automatic=True)
NEEDS_APPROVAL = "a call waits for approval"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """An agent made ready to run. Runs may share one, unless its toolbox can change."""

    name: str
    model: Model
    system: str
    toolbox: Toolbox = field(default_factory=Toolbox.empty)
    # Awaited before each turn. It gives a new toolbox if an MCP server has changed its tools.
    changed_toolbox: Callable[[], Awaitable[Toolbox | None]] | None = None
    # Awaited before each turn, in place of reading all the mail that has come.
    read_mail: Callable[[], Awaitable[None]] | None = None
    options: Options = Options()
    client_tools: Sequence[ToolSpec] = ()  # offered too; a call to one ends the run as `waiting`
    fingerprint: str = ""  # when it changes between runs, earlier reasoning is dropped
    notices: Sequence[str] = ()  # said as the run starts

    max_turns: int | None = None
    wrap_up: bool = False  # after `max_turns`, ask once more, for words alone
    context_budget: int | None = None  # tokens before compacting; None never compacts
    summary_hooks: SummaryHooks | None = None
    # Awaited after an answer. If it leaves mail in the thread's inbox, the run goes on.
    on_answer: Callable[[str], Awaitable[None]] | None = None
    # Awaited before a run ends to wait for approval, so that its subagents' work is not cut short.
    on_waiting: Callable[[], Awaitable[None]] | None = None


async def run_loop(setup: Setup, thread: Thread, timeout_s: float | None = None) -> Outcome:
    """Runs an agent on its thread. A failure is an `Outcome`, and only cancelling raises."""
    run = _Run(setup, thread)
    outcome: Outcome | None = None
    if setup.fingerprint != thread.fingerprint:
        thread.fingerprint, thread.messages = setup.fingerprint, without_reasoning(thread.messages)
    thread.emit(events.RunStarted(setup.name, setup.model.id, setup.fingerprint))
    for notice in setup.notices:
        run.say(notice)
    try:
        async with thread.running(timeout_s):
            try:
                outcome = await run.take_turns()
            except Waiting:
                thread.open_turn, thread.turns_taken = run.latest, run.turns
                if setup.on_waiting:
                    await setup.on_waiting()
                outcome = run.outcome("waiting", NEEDS_APPROVAL)
    except Halted as halt:
        outcome = run.outcome(halt.status, halt.reason, halt.limit)
    except CostLimitReached as error:
        outcome = run.outcome("limit", str(error), "cost")
    except ModelError as error:
        outcome = run.outcome("error", str(error))
        outcome = replace(outcome, failure=error.kind, retry_after_s=error.retry_after_s)
    except GreenroomError as error:
        outcome = run.outcome("error", str(error))
    except asyncio.CancelledError:
        outcome = run.outcome("cancelled", "interrupted")
        raise
    finally:
        outcome = outcome or run.outcome("error", "an internal error ended the run")
        thread.emit(events.RunFinished(outcome))
    return outcome


def end_unstarted(agent: str, thread: Thread, outcome: Outcome) -> Outcome:
    """Ends a run that never reached its loop. Its listener still gets both of its ends."""
    thread.emit(events.RunStarted(agent, ""))
    thread.emit(events.RunFinished(outcome))
    return outcome


async def catch_up(thread: Thread, toolbox: Toolbox) -> None:
    """Brings the thread of an agent with a loop of its own to where that loop can start again."""
    if turn := thread.open_turn:
        await toolbox.run(turn.calls, thread)
        thread.open_turn = None
    thread.read_inbox()
    if thread.turns_taken and thread.messages[-1].role != "user":
        thread.add(_GO_ON)
    thread.turns_taken = 0


class _Run:
    def __init__(self, setup: Setup, thread: Thread) -> None:
        self.setup = setup
        self.thread = thread
        self.toolbox = setup.toolbox
        self.tools = [*setup.toolbox.specs, *setup.client_tools]
        self.turns, thread.turns_taken = thread.turns_taken, 0
        self.latest = thread.open_turn
        self.text = self.latest.text if self.latest else ""
        self.compact_above = 0
        self.model = ""
        self.said: set[str] = set()
        self.repeats = RepeatWatch(setup.toolbox)
        if self.turns:
            self.repeats.recall(thread.messages, self.turns)

    def outcome(self, status: Status, reason: str = "", limit: Limit | None = None) -> Outcome:
        usage = self.thread.run_usage
        return Outcome(status, self.text, reason, self.turns, usage, limit=limit, model=self.model)

    def say(self, notice: str) -> None:
        if notice not in self.said:
            self.said.add(notice)
            self.thread.emit(events.Notice(notice))

    async def take_turns(self) -> Outcome:
        setup, thread = self.setup, self.thread
        theirs = {tool.name for tool in setup.client_tools}
        empty_answers = bad_calls = 0
        while True:
            thread.end_if_halted()
            if setup.changed_toolbox and (toolbox := await setup.changed_toolbox()):
                specs = (spec for spec in toolbox.specs if spec.name not in theirs)
                self.toolbox, self.tools = toolbox, [*specs, *setup.client_tools]
            if thread.open_turn:
                reply, thread.open_turn = Reply(thread.open_turn, Usage()), None
            else:
                if thread.store:
                    await thread.store()
                if setup.read_mail:
                    await setup.read_mail()
                else:
                    thread.read_inbox()
                spent = setup.max_turns is not None and self.turns >= setup.max_turns
                if spent and (not setup.wrap_up or self.turns != setup.max_turns):
                    turns = counted(setup.max_turns or 0, "turn")
                    return self.outcome("limit", f"the limit of {turns} was reached", "turns")
                reply = await self.ask_within_window(may_call_tools=not spent)

            self.latest = reply.message
            calls, answer = reply.message.calls, reply.message.text.strip()
            empty_answers = 0 if calls or answer else empty_answers + 1
            bad_calls = bad_calls + 1 if reply.finish == "bad_call" else 0
            why = f": {reply.explanation}" if reply.explanation else ""
            if calls:
                pending = tuple(c for c in calls if c.name in theirs and not c.cut_off)
                own = [call for call in calls if call not in pending]
                results = await self.toolbox.run(own, thread) if own else []
                if pending:
                    return replace(self.outcome("waiting"), pending=pending)
                if reason := self.repeats.stuck(own, results):
                    return self.outcome("error", reason)
            elif reply.finish == "refusal":
                return self.outcome("error", f"the model refused to answer{why}")
            elif bad_calls == MAX_BAD_TURNS:
                return self.outcome(
                    "error", f"{MAX_BAD_TURNS} tool calls in a row were unreadable{why}"
                )
            elif bad_calls:
                thread.emit(events.Notice(f"A tool call was unreadable and did not run{why}"))
                thread.add(UserMessage.of(_CALL_AGAIN.format(why), automatic=True))
            elif reply.finish == "length":
                return self.outcome("limit", "the answer was cut off at the output limit", "output")
            elif empty_answers >= MAX_BAD_TURNS:
                return self.outcome(
                    "error", f"the model gave {MAX_BAD_TURNS} empty answers in a row"
                )
            elif reply.finish == "pause":
                continue
            elif not answer:
                thread.add(_NUDGE)
            else:
                if setup.on_answer:
                    await setup.on_answer(answer)
                if not thread.inbox:
                    return self.outcome("done")

    def context_budget(self) -> int | None:
        """Returns the context budget, lowered if the model's window is smaller.

        A provider may tell its window late, and a fallback may have a smaller one.
        """
        budget, window = self.setup.context_budget, self.setup.model.context_window
        return window * 3 // 4 if budget and window and budget > window else budget

    async def ask_within_window(self, may_call_tools: bool) -> Reply:
        thread, model, budget = self.thread, self.setup.model, self.context_budget()
        shrink = partial(compact, thread, model, hooks=self.setup.summary_hooks)
        if budget and thread.tokens > max(budget, self.compact_above):
            before = thread.tokens
            await shrink(budget)
            # What could not shrink enough is not tried again until it has grown.
            self.compact_above = budget if thread.tokens < budget else before + budget // 4
        try:
            return await self.ask(may_call_tools)
        except ModelError as error:
            budget = self.context_budget()
            too_long = budget and error.kind == "context_overflow"
            if not (too_long and await shrink(min(budget or 0, thread.tokens))):
                raise
        return await self.ask(may_call_tools)

    async def ask(self, may_call_tools: bool) -> Reply:
        setup, thread = self.setup, self.thread
        request = Request(
            setup.system, thread.messages, self.tools, setup.options, may_call_tools, payer=thread
        )
        started, words = time.monotonic(), []
        try:
            async with aclosing(setup.model.stream(request)) as stream:
                async for item in stream:
                    if isinstance(item, Delta) and item.kind == "text":
                        words.append(item.text)
                        thread.emit(events.TextDelta(item.text))
                    elif isinstance(item, Delta):
                        thread.emit(events.ReasoningDelta(item.text))
                    elif isinstance(item, Retry):
                        words.clear()
                        thread.emit(events.Retrying(item.reason, item.delay_s))
                    elif isinstance(item, Remark):
                        self.say(item.text)
                    else:
                        reply = item
        except asyncio.CancelledError:
            self.keep(AssistantMessage((Text("".join(words)),), setup.model.id))
            raise
        if not may_call_tools:
            parts = tuple(part for part in reply.message.parts if not isinstance(part, ToolCall))
            reply = replace(reply, message=replace(reply.message, parts=parts))
        self.turns += 1
        self.keep(reply.message)
        if reply.usage.input_tokens:
            thread.tokens = reply.usage.total_tokens
        self.model = reply.message.model or setup.model.id
        thread.spend(self.model, reply.usage, time.monotonic() - started)
        return reply

    def keep(self, message: AssistantMessage) -> None:
        if message.text.strip():
            self.text = message.text
        elif not message.calls:
            return
        self.thread.add(message)
