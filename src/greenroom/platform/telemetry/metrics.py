"""Prometheus metrics of one process. No label takes more than a fixed number of values."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from greenroom.models.usage import Usage
from greenroom.platform.metering.meter import RunRecord
from greenroom.platform.storage.agent_ids import slug_of
from greenroom.runtime.events import UsageReported

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
MOST_AGENTS = 100
MOST_MODELS = 50
OTHER = "(other)"

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)

disable_created_metrics()  # type: ignore[no-untyped-call]


class _Bounded:
    """The first values keep their names, and the rest share one."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._seen) < self._most:
            self._seen.add(value)
        return value if value in self._seen else OTHER


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._agent, self._model = _Bounded(MOST_AGENTS), _Bounded(MOST_MODELS)
        # `labels` takes a lock and checks its values, which costs more than the counting.
        self._series: Callable[..., Any] = cache(lambda metric, *values: metric.labels(*values))
        ProcessCollector(registry=self._registry)
        counter, seconds = self._counter, self._seconds
        self.requests = counter("http_requests", "Requests answered.", "surface", "status")
        self._runs = counter("runs", "Runs that ended.", "agent", "env", "channel", "status")
        self._run_seconds = seconds("run", "The time that a run took.", "agent", "env")
        self._model_seconds = seconds("model_call", "The time that a model call took.", "model")
        self._tokens = counter("tokens", "Tokens, subagents included.", "agent", "env", "type")
        self._cost = counter("cost_usd", "Known cost, subagents included.", "agent", "env")
        spender = ("agent", "env", "model")
        self._model_tokens = counter("model_tokens", "Tokens, by who used them.", *spender, "type")
        self._model_cost = counter("model_cost_usd", "Known cost, by who spent it.", *spender)
        self._unpriced = counter("unpriced_tokens", "Tokens with no known price.", *spender)
        self._errors = counter("run_errors", "Runs whose caller got an error.", "agent", "env")
        self._tools = counter("tool_calls", "Tool calls that ended.", "agent", "env", "status")
        self._verdicts = counter("verdicts", "Verdicts, given or dropped.", "agent", "status")

    def gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(f"greenroom_{name}", about, registry=self._registry).set_function(read)

    def count(self, record: RunRecord) -> None:
        run = record.run
        agent, env = self._agent(slug_of(run["agent"])), run["env"]
        self._series(self._runs, agent, env, run["channel"], run["status"]).inc()
        self._series(self._run_seconds, agent, env).observe(run["duration_ms"] / 1000)
        self._series(self._errors, agent, env).inc(run["failed"])
        for (spender, model), usage in record.spent.items():
            self._spend(agent, env, slug_of(spender), model, usage)
        for step in record.trace["steps"]:
            if step["type"] == "model":
                model = self._model(step["name"][:200])
                self._series(self._model_seconds, model).observe(step["duration_ms"] / 1000)
            elif step["type"] == "tool":
                self._series(
                    self._tools, agent, env, "error" if step.get("is_error") else "ok"
                ).inc()

    def count_verdicts(self, agent: str, statuses: Iterable[str]) -> None:
        for status in statuses:
            self._series(self._verdicts, self._agent(agent), status).inc()

    def count_judge(self, agent: str, call: UsageReported) -> None:
        """Counts a model call that a monitor made after its run had been counted."""
        self._spend(self._agent(agent), "prod", agent, call.model, call.usage)
        self._series(self._model_seconds, self._model(call.model[:200])).observe(call.duration_s)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def _spend(self, called: str, env: str, spender: str, model: str, usage: Usage) -> None:
        own = self._agent(spender), env, self._model(model[:200])
        # A counter refuses a negative number, which a provider may still report.
        for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._series(self._tokens, called, env, kind).inc(max(0, tokens))
            self._series(self._model_tokens, *own, kind).inc(max(0, tokens))
        if usage.cost_usd is None:
            self._series(self._unpriced, *own).inc(max(0, usage.total_tokens))
        else:
            self._series(self._cost, called, env).inc(max(0, usage.cost_usd))
            self._series(self._model_cost, *own).inc(max(0, usage.cost_usd))

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"greenroom_{name}", about, labels, registry=self._registry)

    def _seconds(self, name: str, about: str, *labels: str) -> Histogram:
        full_name = f"greenroom_{name}_duration_seconds"
        return Histogram(full_name, about, labels, registry=self._registry, buckets=_SECONDS)
