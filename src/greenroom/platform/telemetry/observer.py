"""Turns each run into a log line, metrics and, when they are exported, spans."""

import asyncio
import logging
import os
from collections.abc import Mapping
from contextvars import ContextVar
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.errors import ConfigError
from greenroom.platform.metering.meter import RunRecord
from greenroom.platform.storage.agent_ids import slug_of
from greenroom.platform.telemetry.metrics import Metrics
from greenroom.runtime.call import Call
from greenroom.runtime.events import Outcome

if TYPE_CHECKING:
    import requests
    from opentelemetry.sdk.trace import TracerProvider

    from greenroom.platform.telemetry.spans import RunSpans


# The `traceparent` and `tracestate` of the request that is being served.
incoming_trace: ContextVar[Mapping[str, str]] = ContextVar("incoming_trace")

_AS_ATTRIBUTES = {
    "id": "greenroom.run.id",
    "env": "greenroom.env",
    "channel": "greenroom.channel",
    "key_id": "greenroom.key.id",
    "version": "gen_ai.agent.version",
}
# The end user is left out because a name cannot be erased from a log.
_NOT_LOGGED = {"id", "bundle", "started_at", "day", "user", "user_believed"}

log = logging.getLogger("greenroom.runs")


class Observer:
    def __init__(self) -> None:
        self.running = 0
        self.metrics = Metrics()
        self.metrics.gauge("runs_in_flight", "Runs under way.", lambda: self.running)
        self._provider = tracer_provider()
        self.tracer = self._provider.get_tracer("greenroom") if self._provider else None

    def run_started(self, bundle: Bundle, env: Env, quoted: Call | None) -> "RunSpans | None":
        """Counts a run, and returns the spans to give its events to. `run_ended` must follow."""
        self.running += 1
        if self.tracer is None:
            return None
        from greenroom.platform.telemetry.spans import RunSpans

        spans = RunSpans(self.tracer, bundle, env, incoming_trace.get({}), quoted)
        return spans if spans.root.is_recording() else None

    def run_ended(self, record: RunRecord, outcome: Outcome, spans: "RunSpans | None") -> None:
        run = record.run
        self.running -= 1
        self.metrics.count(record)
        if spans:
            spans.root.set_attributes({new: str(run[old]) for old, new in _AS_ATTRIBUTES.items()})
            spans.finish(outcome, run["failed"])
        # Shedding load must not add to it.
        failed = run["failed"] and outcome.failure != "rate_limit"
        level = logging.WARNING if failed else logging.INFO
        if log.isEnabledFor(level):
            fields: dict[str, Any] = {"run": run["id"]}
            fields |= {name: value for name, value in run.items() if name not in _NOT_LOGGED}
            fields["agent"] = slug_of(run["agent"])
            if outcome.reason:
                fields["error"] = outcome.reason
            if spans:
                fields["trace_id"] = f"{spans.root.get_span_context().trace_id:032x}"
            log.log(level, "A run failed." if failed else "A run ended.", extra=fields)

    async def aclose(self) -> None:
        """Sends the spans that are still waiting."""
        if self._provider:
            await asyncio.to_thread(self._provider.shutdown)


def tracer_provider() -> "TracerProvider | None":
    """Sets up export from OTEL_*. It is not global, or libraries would trace what was said."""
    exporter, endpoint = _setting("OTEL_TRACES_EXPORTER").lower(), _otlp("ENDPOINT")
    disabled = _setting("OTEL_SDK_DISABLED").lower() == "true" or exporter == "none"
    if disabled or not (exporter or endpoint):
        return None
    if exporter not in ("", "otlp"):
        raise ConfigError("OTEL_TRACES_EXPORTER must be otlp or none.")
    if _otlp("PROTOCOL") not in ("", "http/protobuf"):
        raise ConfigError(
            "Traces go by OTLP over HTTP. Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and "
            "the endpoint to the collector's HTTP port, which is usually 4318."
        )
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise ConfigError("OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://.")

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    defaults = {"service.name": "greenroom", "service.version": version("greenroom")}
    try:
        resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(session=_session())))
    except ValueError as error:
        raise ConfigError(f"An OTEL_* variable is invalid: {error}") from None
    return provider


def _session() -> "requests.Session | None":
    """Returns None where the exporter's own variables choose its authority or its session."""
    providers = (f"OTEL_PYTHON_EXPORTER_OTLP_HTTP{s}_CREDENTIAL_PROVIDER" for s in ("", "_TRACES"))
    if _otlp("CERTIFICATE") or any(map(_setting, providers)):
        return None
    from greenroom.tls_requests import trusting_session

    return trusting_session()


def _otlp(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()
