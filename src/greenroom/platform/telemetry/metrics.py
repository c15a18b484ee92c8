"""Prometheus metrics of one process. No label takes more than a fixed number of values."""

from collections.abc import Callable, Iterable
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

from greenroom.platform.metering.meter import RunRecord, booked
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
        ProcessCollector(registry=self._registry)
        counter, seconds = self._counter, self._seconds
        self.requests = counter("http_requests", "Requests answered.", "surface", "status")
        self._runs = counter("runs", "Runs that ended.", "agent", "env", "channel", "status")
        self._run_seconds = seconds("run", "The time that a run took.", "agent", "env")
        self._model_seconds = seconds("model_call", "The time that a model call took.", "model")
        self._tokens = counter("tokens", "Tokens, subagents included.", "agent", "env", "type")
        self._cost = counter("cost_usd", "The cost of runs whose price is known.", "agent", "env")
        self._tools = counter("tool_calls", "Tool calls that ended.", "agent", "env", "status")
        self._verdicts = counter("verdicts", "Verdicts, given or dropped.", "agent", "status")

    def gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(f"greenroom_{name}", about, registry=self._registry).set_function(read)

    def count(self, record: RunRecord) -> None:
        run = record.run
        agent, env = self._agent(run["agent"]), run["env"]
        self._runs.labels(agent, env, run["channel"], run["status"]).inc()
        self._run_seconds.labels(agent, env).observe(run["duration_ms"] / 1000)
        self._spend(agent, env, run)
        for step in record.trace["steps"]:
            if step["type"] == "model":
                model = self._model(step["name"][:200])
                self._model_seconds.labels(model).observe(step["duration_ms"] / 1000)
            elif step["type"] == "tool":
                self._tools.labels(agent, env, "error" if step.get("is_error") else "ok").inc()

    def count_verdicts(self, agent: str, statuses: Iterable[str]) -> None:
        for status in statuses:
            self._verdicts.labels(self._agent(agent), status).inc()

    def count_judge(self, agent: str, call: UsageReported) -> None:
        """Counts a model call that a monitor made after its run had been counted."""
        self._spend(self._agent(agent), "prod", booked(call.usage))
        self._model_seconds.labels(self._model(call.model[:200])).observe(call.duration_s)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def _spend(self, agent: str, env: str, used: dict[str, Any]) -> None:
        # A counter refuses a negative number, which a provider may still report.
        self._tokens.labels(agent, env, "input").inc(max(0, used["tokens_in"]))
        self._tokens.labels(agent, env, "output").inc(max(0, used["tokens_out"]))
        self._cost.labels(agent, env).inc(max(0, used["cost_usd"] or 0))

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"greenroom_{name}", about, labels, registry=self._registry)

    def _seconds(self, name: str, about: str, *labels: str) -> Histogram:
        full_name = f"greenroom_{name}_duration_seconds"
        return Histogram(full_name, about, labels, registry=self._registry, buckets=_SECONDS)
