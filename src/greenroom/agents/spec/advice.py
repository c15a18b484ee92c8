"""What is valid in a spec or a bundle, but probably not what its author expects."""

from collections.abc import Iterator

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.schema import Spec

_CHAT_ONLY = {"parallel_tools", "compact", "context_budget", "light_model"}


def spec_warnings(spec: Spec) -> Iterator[str]:
    """Settings that have no effect on this kind of agent."""
    execution = spec.execution.model_fields_set
    idle = {"chat": {"max_turns"}, "harness": _CHAT_ONLY, "remote": execution}[spec.kind]
    unused = [f"execution.{key}" for key in sorted(execution & idle)]
    if spec.kind != "chat":
        unused += [f"llm.{key}" for key, value in spec.llm.document().items() if value != ""]
    if unused:
        yield f"A {spec.kind} agent does not use {', '.join(unused)}."


def bundle_warnings(bundle: Bundle, env: Env) -> list[str]:
    """What a deploy to that environment should say, sub-agents included."""
    return [
        warning if each is bundle else f"Sub-agent '{each.slug}': {warning}"
        for each in reversed(bundle.walk())
        for warning in _own_warnings(each, env)
    ]


def _own_warnings(bundle: Bundle, env: Env) -> Iterator[str]:
    yield from spec_warnings(bundle.spec)
    if bundle.is_mock(env):
        place = "in production" if env == "prod" else "on stage"
        yield f"It has no connection {place}, so it is the mock, which echoes its input."
    if bundle.spec.remote and bundle.spec.remote.dlp == "off":
        yield "DLP is off, so the remote agent gets personal data as it is."
    if memory := bundle.spec.memory:
        yield f"All callers share its memory (scope: {memory.scope}). One can read another's notes."


def live_tool_warnings(bundle: Bundle) -> list[str]:
    """For a test run: what can change something and has no stage address or stub."""
    warnings = []
    for each in bundle.walk():
        for staged, live in zip(each.http_tools("stage"), each.http_tools("prod"), strict=True):
            stubbed = bundle.spec.tests and all(live.name in c.stubs for c in bundle.spec.tests)
            if live.method != "GET" and staged.url == live.url and not stubbed:
                warnings.append(
                    f"Tests can call {live.name}, a {live.method} to production's address. "
                    "Give it a `stage.url`, or stub it in every case."
                )
        if (remote := each.spec.remote) and remote.at("stage").url == remote.at("prod").url:
            warnings.append(
                f"Tests call the remote agent {each.slug} at production's address. "
                "Give it a `remote.stage.url`."
            )
        servers = zip(each.mcp_servers("stage"), each.mcp_servers("prod"), strict=True)
        warnings += [
            f"Tests can call the MCP server {live.name} at production's address. "
            "Give it a `stage.url`, or stub its tools that change something."
            for staged, live in servers
            if staged.url == live.url
        ]
    return list(dict.fromkeys(warnings))
