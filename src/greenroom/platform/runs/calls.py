"""One call to a deployed agent. Whatever the protocol, it is run and recorded here."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from greenroom.agents.spec.kinds import Env
from greenroom.models.messages import UserMessage
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.settings import load_settings
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Busy, Refusal, RunFailed, TooLong
from greenroom.platform.metering.conversation import Conversation, last_asked
from greenroom.platform.metering.meter import FinishedRun, RunRecord, booked
from greenroom.platform.metering.trace import Trace
from greenroom.platform.runs.live import Live, live_agent
from greenroom.platform.runs.memory import running_for
from greenroom.platform.runs.suspension import HeldCall, suspend, waiting_note
from greenroom.platform.storage.types import now
from greenroom.runtime.call import Answer, Call
from greenroom.runtime.events import (
    BROKEN,
    CANCELLED,
    Event,
    Listener,
    Outcome,
    ReasoningDelta,
    Status,
    TextDelta,
    UsageReported,
)
from greenroom.runtime.served.jobs import job_status

_UNFINISHED_STEPS = 10
_DELTAS = (TextDelta, ReasoningDelta)


@dataclass(slots=True)
class MeteredRun:
    """Runs a deployed agent once, within its caller's limits, and records the run."""

    actor: Actor
    live: Live
    channel: str  # the protocol that it came by
    queued: bool = False  # also recorded after each model call, so its cost outlives a worker
    part_of: str | None = None  # the id of its job or test run
    comes_back: bool = False  # its caller does after an approval, and so can still run its tools
    id: str = field(default_factory=lambda: f"run_{secrets.token_hex(12)}")
    trace: Trace = field(init=False)

    def __post_init__(self) -> None:
        self.trace = Trace(self.live.bundle.slug, keeps_text=self.live.keeps_text)

    async def run(self, call: Call, listener: Listener | None = None) -> Answer:
        """Returns the answer, or raises a `Refusal`. Once admitted, a run is always recorded.

        A call that reaches an approval becomes a waiting job, which its answer names.
        """
        live, caller = self.live, self.actor.caller
        call = replace(call, caller=caller.key_id, user=caller.user)
        await admit(self.actor, live.bundle.slug)
        if live.bundle.may_wait:
            with HeldCall(self.id, call, listener, self.comes_back) as held:
                answer = await self.run_admitted(held.call, held.hear)
                if answer.needs_approval:
                    seconds = self.trace.elapsed_ms / 1000
                    return await suspend(self.actor, live, held, answer, last_asked(call), seconds)
        else:
            answer = await self.run_admitted(call, listener)
        if refusal := _refusal_for(call, answer):
            # Another try would call the same tools again, or spend up to the same limit again.
            acted = any(step["type"] == "tool" for step in self.trace.steps)
            refusal.repeatable = not acted and answer.status != "limit"
            raise refusal
        return answer

    async def run_admitted(self, call: Call, listener: Listener | None) -> Answer:
        """Runs a call or a start of a job, and records it. A failure is an `Answer` too."""
        platform, live = self.actor.platform, self.live
        traces_text = False
        if live.keeps_text and platform.observer.tracer:
            traces_text = (await platform.cache.get("settings", load_settings)).text_in_traces
        running_for.set(self.actor)
        with self.recording(call, listener, traces_text=traces_text) as hear:
            answer = await platform.runner.run(live.bundle, live.env, call, hear)
            self.trace.outcome = answer  # which a push that failed may have changed
            return answer

    @contextmanager
    def recording(
        self, call: Call, listener: Listener | None = None, *, traces_text: bool = False
    ) -> Iterator[Listener]:
        """Records the run, test or job that it goes around. Give the result its events."""
        platform, live, trace, started_at = self.actor.platform, self.live, self.trace, now()
        models = call.model_env or live.env
        spans = platform.observer.run_started(live.bundle, models, call if traces_text else None)
        scorer = owner if (owner := live.monitored_by) and owner.spec.monitors else None
        log: list[Event] = []

        def tee(event: Event) -> None:
            if type(event) not in _DELTAS:  # as nearly every event is
                trace.see(event)
                if live.keeps_text or scorer:
                    log.append(event)
                if self.queued and isinstance(event, UsageReported):
                    platform.meter.add(self._unfinished_record(call, started_at))
            if spans:
                spans.see(event)
            if listener:
                listener(event)

        try:
            yield tee
        except asyncio.CancelledError:
            trace.outcome = replace(CANCELLED, text=trace.outcome.text if trace.outcome else "")
            raise
        except Exception:
            trace.outcome = BROKEN
            raise
        finally:
            outcome = replace(trace.outcome or BROKEN, usage=trace.usage)
            record = self._record(call, outcome, started_at)
            record.placement = live.placement
            if live.keeps_text:
                record.trace["conversation"] = Conversation.of(call, log).document()
            platform.meter.add(record)
            platform.observer.run_ended(record, outcome, spans)
            if scorer:
                run = FinishedRun(record, scorer, live.keeps_text, outcome, call, log)
                platform.meter.on_finished(run)

    def _has_failed(self, call: Call, outcome: Outcome) -> bool:
        """Says whether its caller gets an error. One who cancels gets nothing."""
        if outcome.status == "cancelled":
            return False
        if call.workspace.job:
            return job_status(outcome) in ("failed", "timeout")
        return _refusal_for(call, outcome) is not None

    def _unfinished_record(self, call: Call, started_at: datetime) -> RunRecord:
        record = self._record(call, Outcome("done", "", usage=self.trace.usage), started_at)
        record.run["status"] = "unfinished"
        # Only the latest, so that a late step costs no more. Copies, as a thread writes them.
        record.trace["steps"] = [dict(step) for step in self.trace.steps[-_UNFINISHED_STEPS:]]
        return record

    def _record(self, call: Call, outcome: Outcome, started_at: datetime) -> RunRecord:
        live, trace = self.live, self.trace
        row = {
            "id": self.id,
            "agent": live.bundle.agent_id,
            "env": live.env,
            "bundle": live.bundle.hash,
            "version": live.version,
            "channel": self.channel,
            "part_of": self.part_of,
            "key_id": self.actor.caller.key_id,
            **self.actor.caller.user_columns(),
            "model": trace.model,
            "status": outcome.status,
            "failed": self._has_failed(call, outcome),
            **booked(outcome.usage),
            "duration_ms": trace.elapsed_ms,
            "started_at": started_at,
            "day": started_at.date().isoformat(),
        }
        texts = {"input": trace.text(last_asked(call)), "output": trace.text(outcome.text)}
        steps = {"steps": trace.steps, "error": outcome.reason or None, **texts}
        return RunRecord(row, steps, trace.spent(live.bundle))


async def admit(actor: Actor, slug: str) -> None:
    """Counts one request for an agent. Raises `Busy` at a rate limit or a spent hard budget."""
    actor.caller.require_agents([slug], "invoke")
    await actor.platform.limiter.admit(slug, actor.caller.key_id, actor.caller.user)


def refusal_of(outcome: Outcome) -> Refusal | None:
    """Says why a run has no answer. One that stopped at a limit has one, if it said anything."""
    if outcome.status in ("done", "waiting") or (outcome.status == "limit" and outcome.text):
        return None
    if outcome.failure == "rate_limit":
        return Busy(outcome.reason, outcome.retry_after_s)
    if outcome.failure == "context_overflow":
        return TooLong(outcome.reason)
    return RunFailed(f"The agent failed: {outcome.reason}")


def _refusal_for(call: Call, outcome: Outcome) -> Refusal | None:
    as_asked = call.output.max_tokens and outcome.limit == "output"  # even with no text
    return None if as_asked else refusal_of(outcome)


class Chat(Input):
    message: Annotated[str, Field(min_length=1)]
    env: Env = "prod"
    user: str | None = None
    """The end user whom it is for."""


class ChatUsage(View):
    model: str
    tokens_in: int
    tokens_out: int
    cost_usd: float | None


class ChatReply(View):
    reply: str
    status: Status
    usage: ChatUsage
    trace: list[dict[str, Any]] = Field(description="The steps, as `GET /runs/ID` has them.")
    run: str
    version: int
    mock: bool
    warnings: list[str]
    job: str | None = Field(default=None, description="The job that waits for an approval.")


async def chat(actor: Actor, slug: str, asked: Chat) -> ChatReply:
    """Sends one message, with no history, and returns the reply with the steps that led to it."""
    actor = actor.needing("user")
    actor = actor.naming(asked.user)
    live = (await live_agent(actor, slug, asked.env)).routed(actor.caller.user)
    run = MeteredRun(actor, live, "chat")
    answer = await run.run(Call([UserMessage.of(asked.message)]))
    notices = [step["name"] for step in run.trace.steps if step["type"] == "notice"]
    if answer.reason and not answer.job:
        notices.append(f"It stopped short: {answer.reason}.")
    return ChatReply(
        reply=waiting_note(answer) if answer.job else answer.text,
        job=answer.job or None,
        status=answer.status,
        usage=ChatUsage(
            model=run.trace.model,
            tokens_in=answer.usage.input_tokens,
            tokens_out=answer.usage.output_tokens,
            cost_usd=answer.usage.cost_usd,
        ),
        trace=run.trace.steps,
        run=run.id,
        version=live.version,
        mock=live.bundle.is_mock(live.env),
        warnings=notices,
    )
