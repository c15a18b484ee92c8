"""What a bundle may do in production that an earlier one could not, and what else weakens it.

Where it cannot tell whether a change narrows or widens, as with another address, it is a gain.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import BuiltinTool, HttpTool, SpecEndpoint
from greenroom.agents.spec.triggers import secrets_sent
from greenroom.models.connection import Connection
from greenroom.policy.modes import DEFAULT_MODE, Mode
from greenroom.policy.rules import Rule

# Each thing by its name for a person, with the settings that it has.
_Things = dict[str, dict[str, Any]]

# The settings of an endpoint that give it nothing in production.
_NO_RIGHT = {"name", "description", "timeout_s", "prices", "prod", "stage", "stub"}


def rights_gained(before: Bundle | None, after: Bundle) -> list[str]:
    """Says what an agent and its subagents gain. With no `before`, that is all that they have."""

    def gained(old: Bundle | None, new: Bundle) -> Iterator[str]:
        old = old or Bundle(slug=new.slug, spec=Spec())
        had = _rights(old)
        for name, settings in _rights(new).items():
            if name not in had:
                yield f"Gains {name}"
            elif differing := _differing(had[name], settings):
                yield f"Changes the {differing} of {name}"
        yield from _limits_lifted(old.spec, new.spec, is_subagent=new is not after)

    return _for_each_agent(before, after, gained)


def checks_changed(before: Bundle | None, after: Bundle) -> list[str]:
    """Says what makes the same cases and monitors prove something else than they did."""

    def changed(old: Bundle | None, new: Bundle) -> Iterator[str]:
        if old is None:
            return
        had, has = _test_settings(old), _test_settings(new)
        for name in had:
            if name in has and (differing := _differing(had[name], has[name])):
                yield f"Changes the {differing} of {name}"
        for monitor in old.spec.monitors:
            kept = next((each for each in new.spec.monitors if each.name == monitor.name), None)
            if kept is None or kept.model_dump() != monitor.model_dump():
                yield f"{'Changes' if kept else 'Removes'} the monitor {monitor.name}"
        if new.is_mock("prod") and not old.is_mock("prod"):
            yield "Becomes the mock, whose cases are skipped"

    return _for_each_agent(before, after, changed)


def _for_each_agent(
    before: Bundle | None, after: Bundle, compare: Callable[[Bundle | None, Bundle], Iterator[str]]
) -> list[str]:
    earlier = {member.slug: member for member in before.walk()} if before else {}
    return [
        text if member is after else f"{member.slug}: {text}"
        for member in reversed(after.walk())
        if (old := earlier.get(member.slug)) is None or old.hash != member.hash
        for text in compare(old, member)
    ]


def _differing(old: dict[str, Any], new: dict[str, Any]) -> str:
    spelt = partial(json.dumps, sort_keys=True)  # so that `true` is not 1
    return ", ".join(key for key in new if spelt(old.get(key)) != spelt(new[key]))


def _rights(bundle: Bundle) -> _Things:
    spec = bundle.spec
    things: _Things = {name: {} for name in _plain_rights(bundle)}
    for endpoint in bundle.endpoints("prod"):
        name = f"{_called(endpoint)} at {_host(endpoint.url)}"
        things[name] = endpoint.model_dump(mode="json", exclude=_NO_RIGHT)
    for connection in _connections(bundle):
        reach = ("url", "headers", "provider", "region", "project")
        name = f"the connection {connection.name} at {_host(connection.url)}"
        things[name] = {key: getattr(connection, key) for key in reach}
    for trigger in spec.triggers:
        things[f"the trigger {trigger.name}"] = trigger.model_dump(mode="json", exclude={"task"})
    if spec.notify:
        things[f"`notify` at {_host(spec.notify.url)}"] = spec.notify.model_dump(exclude={"stage"})
    if (sandbox := spec.sandbox_settings) and sandbox.setup:
        things["a `setup` for its sandbox"] = {"command": sandbox.setup}
    return things


def _plain_rights(bundle: Bundle) -> Iterator[str]:
    spec = bundle.spec
    yield from (f"the tool {tool.name}" for tool in spec.tools if isinstance(tool, BuiltinTool))
    yield from (f"the subagent {slug}" for slug in bundle.sub_agents)
    yield from (f"calls from {origin}" for origin in spec.cors.origins)
    sent = [*bundle.secrets("prod"), *secrets_sent(spec.triggers, "prod")]
    yield from (f"the secret {name}, sent to {_host(url)}" for name, url in sent)
    if spec.harness:
        yield f"the harness {spec.harness.id}"
    if spec.knowledge:
        yield "`knowledge`"
    if spec.memory:
        yield f"reading memory of the scope {spec.memory.scope}"
        if spec.memory.write:
            yield f"writing memory of the scope {spec.memory.scope}"
    if sandbox := spec.sandbox_settings:
        yield "a sandbox"
        yield from (f"the host {host}" for host in sandbox.network)
        yield from (f"the repository {url}" for url in sandbox.repos)
        if sandbox.push:
            yield "pushing branches"


def _limits_lifted(old: Spec, new: Spec, *, is_subagent: bool) -> Iterator[str]:
    was, now = old.scope, new.scope
    if was.allow is not None and now.allow is None:
        yield "Drops its list of allowed tools"
    elif was.allow is not None:
        # Patterns are not compared with each other, so only the same one, or none, covers one.
        allowed = set(was.allowlists[0])
        added = (rule for rule in now.allowlists[0] if not allowed & {rule, Rule(rule.tool)})
        yield from (f"Allows {rule}" for rule in added)
    denied, asked = set(now.denied), set(now.asked)
    yield from (f"No longer denies {rule}" for rule in was.denied if rule not in denied)
    yield from (f"No longer asks about {rule}" for rule in was.asked if rule not in asked)
    # A subagent with no mode has its lead's, which may be any.
    mode = new.mode or (Mode.BYPASS if is_subagent else DEFAULT_MODE)
    if new.mode != old.mode and mode.rank > (old.mode or DEFAULT_MODE).rank:
        yield f"Widens its mode to {new.mode}" if new.mode else f"Drops its mode, {old.mode}"
    if new.approvals.by == "caller" != old.approvals.by:
        yield "Lets a caller approve its own calls"
    if new.takes_client_tools and not old.takes_client_tools:
        yield "Takes its callers' tools"
    if old.llm.redact_secrets and not new.llm.redact_secrets:
        yield "No longer masks secrets for its model"
    if new.live_writes and not old.live_writes:
        yield "Lets its tests change production"
    earlier, later = old.sandbox_settings, new.sandbox_settings
    if earlier and later and later.max_cost_usd > earlier.max_cost_usd:
        yield f"Raises the limit of a run to ${later.max_cost_usd:,.2f}"


def _test_settings(bundle: Bundle) -> _Things:
    spec = bundle.spec
    things: _Things = {"the judge": spec.judge.model_dump()}
    for tool in spec.tools:
        if isinstance(tool, BuiltinTool):
            things[f"the tool {tool.name}"] = {"stub": tool.stub}
    for endpoint in bundle.endpoints("stage"):
        things[_called(endpoint)] = {
            "stub": endpoint.stub if isinstance(endpoint, HttpTool) else None,
            "stage address": endpoint.stage and endpoint.stage.model_dump(),
        }
    return things


def _connections(bundle: Bundle) -> Iterator[Connection]:
    """Yields those that read production's conversations."""
    yield from (connection for connection, _ in bundle.models("prod"))
    if any(monitor.judge for monitor in bundle.spec.monitors) and (judge := bundle.judge()):
        yield judge[0]


def _called(endpoint: SpecEndpoint) -> str:
    if isinstance(endpoint, HttpTool):
        return f"the tool {endpoint.name}"
    name = getattr(endpoint, "name", None)
    return f"the MCP server {name}" if name else "the remote agent"


def _host(url: str) -> str:
    """Leaves out the rest of an address, which in the catalog is not for everyone to read."""
    return urlsplit(url).netloc.rpartition("@")[2]
