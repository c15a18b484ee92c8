"""One agent's conversation, and the place its events leave from."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from greenroom.models.messages import AssistantMessage, Message, ToolResult, UserMessage
from greenroom.models.tokens import estimate_tokens
from greenroom.models.usage import Usage
from greenroom.runtime.budget import Budget
from greenroom.runtime.events import (
    ApprovalAnswered,
    ApprovalAsked,
    Event,
    HistoryReplaced,
    Limit,
    Listener,
    MessageAdded,
    MessageQueued,
    Notice,
    Outcome,
    Replacement,
    Status,
    UsageReported,
)


class Clock:
    """Tells a time that stands still while an agent, or one below it, waits for a person."""

    def __init__(self, parent: "Clock | None" = None) -> None:
        self._parent = parent
        self._pauses = 0
        self._paused_at = 0.0
        self._lost = 0.0

    def now(self) -> float:
        return (self._paused_at if self._pauses else time.monotonic()) - self._lost

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._shift(+1, time.monotonic())
        try:
            yield
        finally:
            self._shift(-1, time.monotonic())

    def _shift(self, step: int, moment: float) -> None:
        if not self._pauses:
            self._paused_at = moment
        self._pauses += step
        if not self._pauses:
            self._lost += moment - self._paused_at
        if self._parent:
            self._parent._shift(step, moment)


class Halted(Exception):
    """Ends a run from outside its loop."""

    def __init__(self, status: Status, reason: str, limit: Limit | None = None) -> None:
        self.status = status
        self.reason = reason
        self.limit = limit

    def outcome(self) -> Outcome:
        return Outcome(self.status, "", self.reason, limit=self.limit)


class Waiting(Exception):
    """A call cannot go on until a person has answered, so its run ends as `waiting`."""


@dataclass(slots=True)
class CallState:
    """How far a call of an open turn has come."""

    asked: ApprovalAsked | None = None
    answer: ApprovalAnswered | None = None
    allowed: bool = False  # it has begun to take effect
    result: ToolResult | None = None


class Thread:
    def __init__(
        self,
        listener: Listener,
        messages: Iterable[Message] = (),
        *,
        id: str | None = None,
        parent: "Thread | None" = None,
    ) -> None:
        self.id = id
        self.parent = parent
        self.listener = listener
        self.restore(messages)
        self.fingerprint = ""  # of the prompt and tools that the history was written under
        self.usage = Usage()  # of its whole life, subagents included
        self.run_usage = Usage()
        self.budget: Budget | None = parent.budget if parent else None
        self.user: str | None = parent.user if parent else None  # the end user, if believed
        self.clock: Clock = Clock(parent.clock if parent else None)
        self.inbox: list[UserMessage] = []  # A run does not end while it holds mail.
        self.asides: list[UserMessage] = []  # read with the mail, but no run goes on for them
        self.on_mail: Callable[[], None] | None = None
        # Only a durable run has this. It returns when every event so far is stored.
        self.store: Callable[[], Awaitable[None]] | None = parent.store if parent else None
        # What an earlier run left for the next one to go on with.
        self.open_turn: AssistantMessage | None = None  # the last of `messages`
        self.calls: dict[str, CallState] = {}
        self.turns_taken = 0
        self.seconds_taken = 0.0
        self._scope: asyncio.Timeout | None = None
        self._halt: Halted | None = None

    def emit(self, event: Event) -> None:
        event.task = self.id
        self.listener(event)

    def add(self, message: UserMessage | AssistantMessage) -> None:
        self.messages.append(message)
        self.tokens += estimate_tokens(message)
        self.emit(MessageAdded(message))

    def add_results(self, results: list[ToolResult]) -> None:
        """Adds tool results to the history in call order. Each was announced as it finished."""
        self.messages += results
        self.tokens += sum(map(estimate_tokens, results))

    def restore(self, messages: Iterable[Message]) -> None:
        self.messages = list(messages)
        self.tokens = sum(map(estimate_tokens, self.messages))  # exact after each model call

    def replace(
        self, messages: list[Message], cause: Replacement, prompts: int | None = None
    ) -> None:
        self.restore(messages)
        self.emit(HistoryReplaced(tuple(messages), cause, prompts))

    async def approve(self, model: str, priced: bool) -> None:
        for warning in await self.budget.approve(model, priced) if self.budget else ():
            self.emit(Notice(warning))

    def spend(self, model: str, usage: Usage, duration_s: float = 0.0) -> None:
        if self.budget:
            self.budget.charge(usage.cost_usd)
        thread: Thread | None = self
        while thread:
            thread.usage += usage
            thread.run_usage += usage
            thread = thread.parent
        self.emit(UsageReported(model, usage, duration_s))

    def send(self, message: UserMessage) -> None:
        """Queues a message, which the model gets at its next turn."""
        if self.store:
            self.emit(MessageQueued(message))
        self.receive(message)

    def receive(self, message: UserMessage) -> None:
        """Queues a message that the event log already has, and so emits no event."""
        self.inbox.append(message)
        if self.on_mail:
            self.on_mail()

    def tell(self, aside: UserMessage, *, wake: bool = False) -> None:
        """Leaves word for its next turn. To `wake` starts one, in a session that mail wakes."""
        if self.store:
            self.emit(MessageQueued(aside, aside=True))
        self.asides.append(aside)
        if wake and self.on_mail:
            self.on_mail()

    @contextmanager
    def next_mail(self) -> Iterator[asyncio.Future[None]]:
        mail: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        usual, self.on_mail = self.on_mail, lambda: None if mail.done() else mail.set_result(None)
        try:
            yield mail
        finally:
            self.on_mail = usual

    def read_inbox(self) -> None:
        while not self.open_turn and (unread := self.asides or self.inbox):
            self.add(unread.pop(0))

    def halt(self, status: Status, reason: str, limit: Limit | None = None) -> bool:
        """Cancels the run's work, and has it end with this outcome. False if none is running."""
        if self._scope and not self._halt:
            self._halt = Halted(status, reason, limit)
            self._scope.reschedule(0)
        return self._scope is not None

    def end_if_halted(self) -> None:
        """Raises `Halted` now if the run was halted, before another request can leave."""
        if self._halt:
            raise self._halt

    @asynccontextmanager
    async def running(self, timeout_s: float | None = None) -> AsyncIterator[None]:
        """Surrounds one run. Raises `Halted` after `halt`, or when the time is up."""
        self.run_usage, self._halt, timer = Usage(), None, None
        taken, self.seconds_taken = self.seconds_taken, 0
        if timeout_s is not None:
            reason = f"the time limit of {timeout_s:g} s was reached"
            timer = asyncio.get_running_loop().call_later(
                timeout_s - taken, self.halt, "limit", reason, "time"
            )
        try:
            async with asyncio.timeout(None) as self._scope:
                yield
        except TimeoutError:
            if self._halt:
                raise self._halt from None
            raise
        finally:
            self._scope = None
            if timer:
                timer.cancel()
