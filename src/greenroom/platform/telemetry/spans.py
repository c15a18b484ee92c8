"""A run's events as spans, by OpenTelemetry's GenAI conventions. Text is in them only if asked."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.context import Context
from opentelemetry.propagate import extract
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.models.connection import Connection
from greenroom.models.usage import Usage
from greenroom.platform.metering.conversation import Conversation
from greenroom.platform.telemetry import span_text
from greenroom.platform.telemetry.span_text import AgentText
from greenroom.runtime import events
from greenroom.runtime.call import Call
from greenroom.runtime.events import Event, Outcome, TaskInfo

_CONVENTIONAL = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
}
_LONGEST_NAME = 200  # a model may make up a tool's name and a call's id


@dataclass(slots=True)
class _Agent:
    span: Span
    providers: dict[str, str]  # of its model and its fallbacks, by connection
    text: AgentText | None
    model: str = ""
    tools: dict[str, Span] = field(default_factory=dict)  # those running, by call id
    asking_since: int = field(default_factory=time.time_ns)  # when a model call could have begun
    first_chunk_at: int = 0


class RunSpans:
    def __init__(
        self,
        tracer: Tracer,
        bundle: Bundle,
        env: Env,
        headers: Mapping[str, str],
        quoted: Call | None,
    ) -> None:
        """Starts the root span. With `quoted`, the run's call, spans also carry what was said."""
        self._tracer, self._bundle, self._env = tracer, bundle, env
        self._with_text = quoted is not None
        main = self._start_agent(bundle.slug, extract(headers, Context()))
        if quoted:
            given = Conversation.of(quoted, ()).messages
            main.text = AgentText([bundle.spec.instructions, quoted.system], given)
        self._agents: dict[str | None, _Agent] = {None: main}
        self.root = main.span

    def see(self, event: Event) -> None:
        if (agent := self._agents.get(event.task)) is None:
            return
        if agent.text:
            agent.text.see(event)
        match event:
            case events.TextDelta() | events.ReasoningDelta():
                agent.first_chunk_at = agent.first_chunk_at or time.time_ns()
            case events.RunStarted():
                agent.model, agent.asking_since = event.model, time.time_ns()
            case events.UsageReported(model, usage, duration_s):
                started = time.time_ns() - round(duration_s * 1e9) if duration_s else None
                span = self._start_model_call(agent, model, started or agent.asking_since)
                span.set_attributes(_spent(usage))
                if agent.text:
                    span.set_attributes(agent.text.of_model_call())
                span.end()
            case events.Retrying():
                agent.span.add_event("retry", {"greenroom.retry.delay_s": event.delay_s})
                agent.first_chunk_at = 0
            case events.ToolStarted(call):
                agent.tools[call.id] = self._start_tool(agent, call.name, call.id)
                if agent.text:
                    agent.tools[call.id].set_attributes(span_text.of_call(call))
            case events.ToolFinished(result=result):
                if tool := agent.tools.pop(result.call_id, None):
                    if agent.text:
                        tool.set_attributes(span_text.of_result(result))
                    _end(tool, "tool_error" if result.is_error else None)
                agent.asking_since = time.time_ns()
            case events.TaskUpdated(info):
                self._follow_task(agent, info)
            case events.RunFinished(outcome) if outcome.failure:
                # No usage is reported for the model call that failed.
                failed = self._start_model_call(agent, agent.model, agent.asking_since)
                _end(failed, outcome.failure)

    def finish(self, outcome: Outcome, failed: bool) -> None:
        main = self._agents.pop(None)
        while self._agents:
            _end_agent(self._agents.popitem()[1], "cancelled", Usage())
        error = (outcome.failure or outcome.limit or "_OTHER") if failed else None
        _end_agent(main, outcome.status, outcome.usage, error)

    def _follow_task(self, parent: _Agent, info: TaskInfo) -> None:
        if info.active and info.id not in self._agents:
            above = set_span_in_context(parent.tools.get(info.call_id, parent.span))
            self._agents[info.id] = self._start_agent(info.type, above)
        elif not info.active and (agent := self._agents.pop(info.id, None)):
            _end_agent(agent, info.status, info.usage, "_OTHER" if info.status == "error" else None)

    def _start_agent(self, slug: str, above: Context) -> _Agent:
        bundle = next((each for each in self._bundle.walk() if each.slug == slug), self._bundle)
        chosen = bundle.model(self._env)
        provider = _provider(chosen[0]) if chosen else "greenroom"
        own = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": provider,
            "gen_ai.agent.name": slug,
            "greenroom.bundle": bundle.hash,
            **({"gen_ai.request.model": chosen[1]} if chosen else {}),
        }
        span = self._tracer.start_span(f"invoke_agent {slug}", above, attributes=own)
        instructions = bundle.spec.instructions if bundle.slug == slug else ""
        text = AgentText([instructions]) if self._with_text else None
        return _Agent(span, {on.name: _provider(on) for on, _ in bundle.models(self._env)}, text)

    def _start_model_call(self, agent: _Agent, model: str, started: int) -> Span:
        connection, _, name = model.partition("/")
        model = name if connection in agent.providers else model
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": agent.providers.get(connection, "greenroom"),
            "gen_ai.request.model": model,
        }
        if agent.first_chunk_at > started:
            waited_s = (agent.first_chunk_at - started) / 1e9
            attributes["gen_ai.response.time_to_first_chunk"] = waited_s
        agent.first_chunk_at, agent.asking_since = 0, time.time_ns()
        above = set_span_in_context(agent.span)
        return self._tracer.start_span(
            f"chat {model}", above, SpanKind.CLIENT, attributes, start_time=started
        )

    def _start_tool(self, agent: _Agent, name: str, call_id: str) -> Span:
        name = name[:_LONGEST_NAME]
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id[:_LONGEST_NAME],
        }
        above = set_span_in_context(agent.span)
        return self._tracer.start_span(f"execute_tool {name}", above, attributes=attributes)


def _spent(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        **({} if usage.cost_usd is None else {"greenroom.cost_usd": usage.cost_usd}),
    }


def _provider(connection: Connection) -> str:
    """Names the provider by OpenTelemetry's conventions, or an unknown server by its protocol."""
    name = connection.provider_name or connection.protocol
    return _CONVENTIONAL.get(name, name)


def _end_agent(agent: _Agent, status: str, usage: Usage, error_type: str | None = None) -> None:
    for tool in agent.tools.values():
        _end(tool, "cancelled")
    agent.span.set_attributes({"greenroom.status": status, **_spent(usage)})
    if agent.text:
        agent.span.set_attributes(agent.text.of_agent(status))
    _end(agent.span, error_type)


def _end(span: Span, error_type: str | None) -> None:
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end()
