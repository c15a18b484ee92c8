"""One call to a deployed agent. Whatever the protocol, it is run and recorded here."""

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
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Busy, Refusal, RunFailed, TooLong
from greenroom.platform.metering.meter import RunRecord
from greenroom.platform.metering.trace import Trace
from greenroom.platform.runs.live import Live, live_agent
from greenroom.platform.runs.suspension import HeldCall, suspend, waiting_note
from greenroom.platform.storage.types import now
from greenroom.runtime.call import Answer, Call
from greenroom.runtime.events import Event, Listener, Outcome, Status, TextDelta, UsageReported

_UNFINISHED_STEPS = 10


@dataclass(slots=True)
class MeteredRun:
    """Runs a deployed agent once, within its caller's limits, and records the run."""

    actor: Actor
    live: Live
    channel: str  # the protocol that it came by
    queued: bool = False  # also recorded after each model call, so its cost outlives a worker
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
        asked = next((m.text for m in reversed(call.messages) if isinstance(m, UserMessage)), "")
        if live.bundle.may_wait:
            with HeldCall(self.id, call, listener, self.comes_back) as held:
                answer = await self._run(asked, held.call, held.hear)
                if answer.needs_approval:
                    seconds = self.trace.elapsed_ms / 1000
                    return await suspend(self.actor, live, held, answer, asked, seconds)
        else:
            answer = await self._run(asked, call, listener)
        as_asked = call.output.max_tokens and answer.limit == "output"  # even with no text
        if not as_asked and (refusal := refusal_of(answer)):
            # Another try would call the same tools again, or spend up to the same limit again.
            acted = any(step["type"] == "tool" for step in self.trace.steps)
            refusal.repeatable = not acted and answer.status != "limit"
            raise refusal
        return answer

    async def _run(self, asked: str, call: Call, listener: Listener | None) -> Answer:
        live = self.live
        with self.recording(asked, call.model_env or live.env, listener) as hear:
            return await self.actor.platform.runner.run(live.bundle, live.env, call, hear)

    @contextmanager
    def recording(
        self, asked: str, models: Env, listener: Listener | None = None
    ) -> Iterator[Listener]:
        """Records the run, test or job that it goes around. Give the result its events."""
        platform, see, started_at = self.actor.platform, self.trace.see, now()
        spans = platform.observer.run_started(self.live.bundle, models)

        def tee(event: Event) -> None:
            if type(event) is not TextDelta:  # as nearly every event is
                see(event)
                if self.queued and isinstance(event, UsageReported):
                    platform.meter.add(self._unfinished_record(asked, started_at))
            if spans:
                spans.see(event)
            if listener:
                listener(event)

        try:
            yield tee
        finally:
            outcome = self.trace.outcome or Outcome("error", "", "an internal error ended the run")
            record = self._record(asked, outcome, started_at)
            record.placement = self.live.placement
            platform.meter.add(record)
            platform.observer.run_ended(record, outcome, spans)

    def _unfinished_record(self, asked: str, started_at: datetime) -> RunRecord:
        record = self._record(asked, Outcome("done", "", usage=self.trace.usage), started_at)
        record.run["status"] = "unfinished"
        # Only the latest, so that a late step costs no more. Copies, as a thread writes them.
        record.trace["steps"] = [dict(step) for step in self.trace.steps[-_UNFINISHED_STEPS:]]
        return record

    def _record(self, asked: str, outcome: Outcome, started_at: datetime) -> RunRecord:
        live, trace = self.live, self.trace
        row = {
            "id": self.id,
            "agent": live.bundle.slug,
            "env": live.env,
            "bundle": live.bundle.hash,
            "version": live.version,
            "channel": self.channel,
            "key_id": self.actor.caller.key_id,
            **self.actor.caller.user_columns(),
            "model": trace.model,
            "status": outcome.status,
            "tokens_in": outcome.usage.input_tokens,
            "tokens_out": outcome.usage.output_tokens,
            "cost_usd": outcome.usage.cost_usd,
            "duration_ms": trace.elapsed_ms,
            "started_at": started_at,
            "day": started_at.date().isoformat(),
        }
        texts = {"input": trace.text(asked), "output": trace.text(outcome.text)}
        shares = [
            {"id": self.id, "model": model, "cost_usd": usage.cost_usd}
            | {"tokens_in": usage.input_tokens, "tokens_out": usage.output_tokens}
            for model, usage in (trace.spent.items() if trace.spent.keys() - {trace.model} else ())
        ]
        steps = {"steps": trace.steps, "error": outcome.reason or None, **texts}
        return RunRecord(row, steps, shares)


async def admit(actor: Actor, slug: str) -> None:
    """Counts one request for an agent. Raises `Busy` at a rate limit or a spent hard budget."""
    actor.caller.require_agents([slug])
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
    actor.caller.require("user")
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
