"""One request and its answer: all of it that does not depend on the protocol's shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from greenroom.agents.problems import Problem
from greenroom.models.messages import ToolCall
from greenroom.models.model import Request
from greenroom.models.tokens import estimate_prompt
from greenroom.platform.errors import Malformed
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.hidden_turns import hand_over, restored
from greenroom.platform.runs.live import Live, live_agent
from greenroom.runtime.call import Answer, Call
from greenroom.runtime.events import Notice
from greenroom.server.disconnects import for_client
from greenroom.server.gateway.exchange import Exchange
from greenroom.server.gateway.relay import relay
from greenroom.server.gateway.turns.request import TurnRequest
from greenroom.server.gateway.turns.stream import TurnStream


class TurnReply(NamedTuple):
    answer: Answer
    calls: Sequence[ToolCall]  # those that the caller is to run, with the ids that it is given


@dataclass(slots=True)
class Turn:
    exchange: Exchange
    asked: TurnRequest
    run: MeteredRun  # Its actor asks for the end user whom the request names.
    ignored_user: tuple[str, ...] = ()  # the field whose name could not be taken

    @classmethod
    async def open(cls, exchange: Exchange, asked: TurnRequest, channel: str) -> Self:
        if not (slug := exchange.slug or asked.model):
            raise Malformed.of(Problem("model", "must be an agent's slug. /v1/models lists them."))
        actor, (name, field) = exchange.actor, asked.end_user()
        ignored_user: tuple[str, ...] = ()
        try:
            actor = actor.naming(name, field)
        except Malformed:
            if not (asked.ignores_bad_user and actor.caller.has("admin")):
                raise
            ignored_user = (field,)
        live = await live_agent(actor, slug, exchange.env)
        return cls(exchange, asked, MeteredRun(actor, live, channel), ignored_user)

    @property
    def live(self) -> Live:
        return self.run.live

    def route(self, call: Call) -> None:
        """Takes the side of a canary that the call is on. Nothing may use the bundle before."""
        if self.live.canary:
            caller = self.run.actor.caller
            self.run.live = self.live.routed(caller.user, caller.key_id, call.opening)

    async def prepare(self, call: Call) -> Call:
        """Names what is ignored, and puts back the turns that the caller was not shown."""
        fields = (*self.asked.ignored(self.live, call), *self.ignored_user)
        if ignored := self.exchange.response.ignore(fields):
            notice = f"The agent runs as it was tested, so it ignores: {ignored}."
            self.run.trace.see(Notice(notice))
        messages = await restored(self.run.actor, self.live, call.messages)
        return call if messages is call.messages else replace(call, messages=messages)

    async def answer(self, call: Call, stream: TurnStream | None = None) -> TurnReply:
        """Runs the agent. A stream is left open for the protocol's last frames."""
        exchange, run, call = self.exchange, self.run, await self.prepare(call)
        exchange.response.add_headers({"x-request-id": run.id})
        if stream:
            answer = await relay(exchange, run, call, stream.of)
        else:
            answer = await for_client(exchange.request, run.run(call))
        return TurnReply(answer, await hand_over(run.actor, run.live, answer))

    async def count_tokens(self, call: Call) -> int:
        """Guesses the size of the prompt, and asks no model."""
        call = await self.prepare(call)
        system = self.live.bundle.spec.instructions + call.system
        return estimate_prompt(Request(system, call.messages, call.client_tools))
