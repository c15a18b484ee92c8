import json
from contextlib import contextmanager

import openai
import pytest

from greenroom.errors import ConfigError
from tests.support.command import wait_until
from tests.support.gateway import ask
from tests.support.model_server import Call, Turn, call
from tests.support.otlp import receiver
from tests.support.platform import PlatformServer
from tests.support.replicas import replica

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
ERROR, CLIENT = 2, 3  # as OTLP numbers a status and a kind


@pytest.fixture
def collector(monkeypatch):
    with receiver() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        monkeypatch.setenv("GREENROOM_MODEL_RETRIES", "0")
        yield server


@pytest.fixture
def serving(tmp_path, model_server):
    """Spans have all arrived when it ends."""

    @contextmanager
    def serve():
        with PlatformServer(tmp_path / "data") as server:
            server.connect(
                model_server, model_name="big", price_in_per_mtok=1, price_out_per_mtok=2
            )
            calculator = {"type": "builtin", "name": "calculator"}
            server.agent("sums", llm={"connection": "main"}, tools=[calculator])
            server.staged("desk", llm={"connection": "main"}, sub_agents=["sums"])
            yield server

    return serve


def outline(spans, parent):
    children = sorted(
        (span for span in spans if span.parent_span_id == parent),
        key=lambda span: span.end_time_unix_nano,
    )
    return [
        line
        for span in children
        for line in (span.name, *(f"  {below}" for below in outline(spans, span.span_id)))
    ]


def test_a_run_its_model_calls_tools_and_sub_agents_are_one_tree(collector, serving, model_server):
    model_server.script(
        call("ask_sums", message="PRIVATE question"),
        call("calculator", expression="PRIVATE +"),
        "PRIVATE report",
        Turn("PRIVATE answer", usage=(100, 7), cached=(60, 0)),
    )
    with serving() as server:
        headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "shop=1"}
        ask(server.openai("desk"), "PRIVATE words", extra_headers=headers)
        [run] = server.get("/runs")
    spans = collector.spans
    assert outline(spans, PARENT) == [
        "invoke_agent desk",
        "  chat big",
        "  execute_tool ask_sums",
        "    invoke_agent sums",
        "      chat big",
        "      execute_tool calculator",
        "      chat big",
        "  chat big",
    ]
    assert {(span.trace_id, span.trace_state) for span in spans} == {(TRACE, "shop=1")}
    *_, last_call, root = spans
    assert root["greenroom.run.id"] == run["id"] and root["gen_ai.agent.name"] == "desk"
    assert root["gen_ai.usage.input_tokens"] == run["tokens_in"] == 130
    assert root["greenroom.cost_usd"] == run["cost_usd"]
    assert (last_call.kind, last_call["gen_ai.provider.name"]) == (CLIENT, "openai")
    assert last_call["gen_ai.request.model"] == "big"
    assert last_call["gen_ai.usage.cache_read.input_tokens"] == 60
    assert last_call["gen_ai.response.time_to_first_chunk"] > 0
    assert [s.name for s in spans if s.status.code == ERROR] == ["execute_tool calculator"]
    assert root.resource["service.name"] == "greenroom"
    assert not any("PRIVATE" in str(span.proto) for span in spans)


def test_failed_and_abandoned_runs_end_their_spans(collector, serving, model_server):
    model_server.script(
        Turn(status=500),
        Turn("Wait", [Call("ask_sums", {"message": "Go"})]),
        Turn("A b", then="stall"),
    )
    with serving() as server:
        with pytest.raises(openai.InternalServerError):
            ask(server.openai("desk"), extra_headers={"traceparent": "not one"})
        with ask(server.openai("desk"), stream=True):
            wait_until(lambda: len(model_server.requests) == 3)
    failed_call, failed_run, *rest = collector.spans
    assert (failed_call.name, failed_call["error.type"]) == ("chat big", "unavailable")
    assert (failed_run.status.code, failed_run.parent_span_id) == (ERROR, "")
    ended = {span.name: span["greenroom.status"] for span in rest}
    assert ended["invoke_agent desk"] == ended["invoke_agent sums"] == "cancelled"
    assert "execute_tool ask_sums" in ended


def test_the_standard_variables_hold_and_sigterm_loses_no_span(collector, greenroom):
    env = {
        "OTEL_SERVICE_NAME": "agents",
        "OTEL_RESOURCE_ATTRIBUTES": "region=north",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue",
        "OTEL_TRACES_SAMPLER": "parentbased_always_off",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
    }
    with replica(greenroom, "--log-level", "info", **env) as server:
        server.staged("faq")
        ask(server.openai("faq"), extra_headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
        ask(server.openai("faq"))  # on the same connection, and not sampled
        server.stop()
        runs = [line for line in server.logs if line["logger"] == "greenroom.runs"]
    [root] = [span for span in collector.spans if span.name == "invoke_agent faq"]
    assert (root.resource["service.name"], root.resource["region"]) == ("agents", "north")
    assert root.headers["x-team"] == "blue"
    assert [line.get("trace_id") for line in runs] == [TRACE, None]


def test_with_no_endpoint_the_sdk_is_not_even_imported(greenroom):
    with replica(greenroom, PYTHONPROFILEIMPORTTIME="1") as server:
        server.staged("faq")
        server.chat("faq", "Hi")
        imported = server.stderr
    assert "telemetry.observer" in imported
    assert "opentelemetry.sdk" not in imported and "telemetry.spans" not in imported


@pytest.mark.parametrize("off", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none"])
def test_it_can_be_turned_off(collector, tmp_path, monkeypatch, off):
    monkeypatch.setenv(*off.split("="))
    with PlatformServer(tmp_path) as server:
        server.staged("faq")
        server.chat("faq", "Hi")
    assert collector.spans == []


@pytest.mark.parametrize(
    "setting",
    [
        "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
        "OTEL_TRACES_EXPORTER=zipkin",
        "OTEL_EXPORTER_OTLP_ENDPOINT=127.0.0.1:1",
    ],
)
def test_a_setting_that_would_lose_traces_stops_the_start(
    collector, tmp_path, monkeypatch, setting
):
    name, value = setting.split("=")
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name):
        PlatformServer(tmp_path).__enter__()


def test_spans_carry_the_text_that_is_kept_once_the_admin_asks(collector, serving, model_server):
    with serving() as server:
        server.put("/settings", {"text_in_traces": True})
        server.patch("/agents/desk", {"instructions": "Be kind."})
        server.deploy("desk")
        model_server.script(call("ask_sums", message="Sum"), "Forty-two \ud83d", "It is 42.")
        system = {"role": "system", "content": "Be brief."}
        ask(server.openai("desk"), [system, {"role": "user", "content": "6 times 7?"}])

    def said(name, attribute):
        spans = sorted(collector.spans, key=lambda span: span.end_time_unix_nano)
        return [json.loads(span[f"gen_ai.{attribute}"]) for span in spans if span.name == name]

    def text(content):
        return [{"type": "text", "content": content}]

    asked = {"role": "user", "parts": text("6 times 7?")}
    answered = {"role": "assistant", "parts": text("It is 42."), "finish_reason": "stop"}
    assert said("invoke_agent desk", "system_instructions") == [
        text("Be kind.") + text("Be brief.")
    ]
    assert said("invoke_agent desk", "input.messages") == [[asked]]
    assert said("invoke_agent desk", "output.messages") == [[answered]]
    assert said("invoke_agent sums", "input.messages") == [[{"role": "user", "parts": text("Sum")}]]
    [tool] = (span for span in collector.spans if span.name == "execute_tool ask_sums")
    id, result = tool["gen_ai.tool.call.id"], tool["gen_ai.tool.call.result"]
    assert tool["gen_ai.tool.call.arguments"] == '{"message": "Sum"}' and "Forty-two" in result
    part = {"type": "tool_call", "id": id, "name": "ask_sums", "arguments": {"message": "Sum"}}
    called = {"role": "assistant", "parts": [part]}
    back = {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": result}]}
    assert said("chat big", "input.messages")[::2] == [[asked], [asked, called, back]]
    outputs = said("chat big", "output.messages")[::2]
    assert outputs == [[called | {"finish_reason": "tool_call"}], [answered]]
