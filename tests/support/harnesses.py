"""The real harness CLIs, on the scripted model."""

from greenroom.agents.spec.freeze import HARNESS_PROTOCOLS
from greenroom.runtime.harness import install
from greenroom.runtime.harness.clis import CLIS
from tests.support.model_server import Turn, call
from tests.support.model_streams import responses
from tests.support.parts import PARTS, need
from tests.support.served import bundle_of

IDS = tuple(CLIS)


def use_harnesses(monkeypatch, *ids):
    """For this process and its children. A failed model call is not tried again."""
    monkeypatch.setenv("XDG_DATA_HOME", str(PARTS / "data"))
    monkeypatch.setenv("GREENROOM_MODEL_RETRIES", "0")
    for id in ids:
        need(id, not install.missing(CLIS[id]))


def harness_connection(id, model_server, **fields):
    return model_server.connection(CLIS[id].wire, protocol=HARNESS_PROTOCOLS[id], **fields)


def harness_bundle(id, model_server, **spec):
    prices = {"price_in_per_mtok": 1000.0, "price_out_per_mtok": 2000.0}
    connection = harness_connection(id, model_server, **prices)
    return bundle_of({"harness": {"id": id, "connection": "test"}, **spec}, connection=connection)


def shell(id, command):
    """A turn that has the CLI run a command, with its own tool for that."""
    return {
        "claude-code": call("Bash", command=command),
        "codex": call("exec_command", cmd=command, yield_time_ms=30_000),
        "hermes": call("terminal", command=command),
        "deepseek-harness": call("bash", command=command, description="Run it"),
    }[id]


def use_tool(id, name, **arguments):
    """A turn that has the CLI call one of the spec's tools, by the name that the proxy lists."""
    if id != "codex":
        return call(f"mcp__agent__{name}", **arguments)
    events = list(responses(call(name, **arguments), "scripted"))
    for event in events:
        event.get("item", {})["namespace"] = "mcp__agent"
    return Turn(events=events)
