"""A run's events, reduced to the steps that its record keeps."""

import time
from typing import Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.models.usage import Usage
from greenroom.runtime import events
from greenroom.runtime.events import Event, Outcome
from greenroom.runtime.history import clip

MAX_STEPS = 1000
MAX_TEXT = 10_000  # characters of each input, answer, set of arguments and result


class Trace:
    """Collects a run's model calls, tool calls and notices as they happen."""

    def __init__(self, slug: str, *, keeps_text: bool) -> None:
        self.steps: list[dict[str, Any]] = []
        self.model = ""  # the last that answered for the agent itself
        self._spent: dict[tuple[str | None, str], Usage] = {}  # by task and model
        self.outcome: Outcome | None = None
        self._keeps_text = keeps_text
        self._started = time.monotonic()
        self._agents: dict[str | None, str] = {None: slug}
        self._parents: dict[str | None, str | None] = {}
        self._open_calls: dict[tuple[str | None, str], dict[str, Any]] = {}

    @property
    def elapsed_ms(self) -> int:
        return round((time.monotonic() - self._started) * 1000)

    @property
    def usage(self) -> Usage:
        return sum(self._spent.values(), Usage())

    def spent(self, bundle: Bundle) -> dict[tuple[str, str], Usage]:
        """Adds up by id and model. A built-in subagent spends for whoever started it."""
        shares: dict[tuple[str, str], Usage] = {}
        for (task, model), usage in self._spent.items():
            while task and all(self._agents.get(task) != each.slug for each in bundle.walk()):
                task = self._parents.get(task)
            members = bundle.walk() if task else [bundle]
            member = next(each for each in members if each.slug == self._agents[task])
            key = member.agent_id, model
            shares[key] = shares[key] + usage if key in shares else usage
        return shares

    def text(self, text: str) -> str | None:
        return clip(text, MAX_TEXT) if self._keeps_text else None

    def see(self, event: Event) -> None:
        match event:
            case events.RunStarted(task=None):
                self.model = event.model
            case events.RunFinished(task=None):
                self.outcome = event.outcome
            case events.TaskUpdated(info):
                self._agents[info.id], self._parents[info.id] = info.type, event.task
            case events.UsageReported(model, usage):
                self.model = self.model if event.task else model
                key = event.task, model
                self._spent[key] = self._spent[key] + usage if key in self._spent else usage
                step = self._add(event, "model", model, round(event.duration_s * 1000))
                step["tokens_in"], step["tokens_out"] = usage.input_tokens, usage.output_tokens
                step["cost_usd"] = usage.cost_usd
            case events.ToolStarted(call):
                step = self._add(event, "tool", call.name)
                step["arguments"] = self.text(call.arguments)
                self._open_calls[event.task, call.id] = step
            case events.ToolFinished(result=result):
                if step := self._open_calls.pop((event.task, result.call_id), {}):
                    step["duration_ms"] = self.elapsed_ms - step["at_ms"]
                    step["is_error"], step["result"] = result.is_error, self.text(result.text)
            case events.Retrying(said) | events.Notice(said):
                self._add(event, "notice", clip(said, MAX_TEXT))

    def _add(self, event: Event, type: str, name: str, duration_ms: int = 0) -> dict[str, Any]:
        step = {
            "type": type,
            "agent": self._agents.get(event.task, ""),
            "name": name,
            "at_ms": max(0, self.elapsed_ms - duration_ms),
            "duration_ms": duration_ms,
        }
        if len(self.steps) < MAX_STEPS:
            self.steps.append(step)
        return step
