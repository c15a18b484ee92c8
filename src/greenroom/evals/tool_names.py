"""Finds the slips in a case's names for tools, each of which would quietly switch something off."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.checks import CallPattern, call_patterns
from greenroom.agents.tool_lists import implied_tools
from greenroom.evals.calls import names_tool
from greenroom.policy.mcp_names import PREFIX, exposed_name
from greenroom.policy.names import BUILTIN_TOOLS, CODING_CLIENT_TOOLS, canonical
from greenroom.tools.tool import Tool


class ToolNames:
    """The tools that a case can name. An MCP server's become known when it connects."""

    def __init__(self, bundle: Bundle, case: Case, functions: Iterable[Tool[Any]] = ()) -> None:
        self._case = case
        self._known = [tool.spec.name for tool in functions]
        self._known += [tool.name for tool in case.client_tools]
        self._prefixes: dict[str, str] = {}  # of the servers that have not connected, by name
        self._has_hidden_tools = False  # A harness or a remote agent does not list its own.
        if case.workspace and bundle.spec.kind == "chat" and not bundle.spec.sandbox:
            self._known += CODING_CLIENT_TOOLS
        for each in bundle.walk():
            spec = each.spec
            self._known += [tool.name for tool in (*spec.tools, *each.http_tools("stage"))]
            self._known += BUILTIN_TOOLS if spec.sandbox and spec.kind == "chat" else ()
            self._known += implied_tools(
                spec.sub_agents, memory=bool(spec.memory), knowledge=bool(spec.knowledge)
            )
            self._has_hidden_tools |= spec.kind != "chat"
            for server in each.mcp_servers("stage"):
                own, usual = server.tool_prefix, exposed_name(f"{PREFIX}{server.name}__")
                self._prefixes[server.name] = usual if own is None else own

    def add_server(self, name: str, tools: Iterable[str]) -> None:
        self._prefixes.pop(name, None)
        self._known += tools

    def may_have(self, name: str) -> bool:
        """Says whether a name is a tool's, or could be on a server that has not connected."""
        awaited = canonical(name).startswith(tuple(self._prefixes.values()))
        return awaited or any(names_tool(name, tool) for tool in self._known)

    def slip(self) -> str | None:
        """Describes the first name that matches no tool."""
        case = self._case
        for names, purpose in (
            ([*case.stubs, *(rule.tool for rule in case.stub_rules)], "to stub"),
            (list(case.approvals), "for `approvals` to answer"),
        ):
            for name in self._unknown(names):
                return f"It has no tool '{name}' {purpose}.{did_you_mean(name, self._known)}"
        for name in self._unknown(pattern.tool for pattern in _forbidden(case)):
            if (hint := did_you_mean(name, self._known)) or not self._has_hidden_tools:
                return f"It has no tool '{name}', so `expect_no_calls` could never fail.{hint}"
        return None

    def doubts(self) -> Iterator[str]:
        """Warns of each forbidden name that only a harness or a remote agent could know."""
        for name in self._unknown(pattern.tool for pattern in _forbidden(self._case)):
            yield (
                f"`expect_no_calls` names '{name}', whose spelling cannot be checked: a harness "
                "or a remote agent does not list its own tools."
            )

    def _unknown(self, names: Iterable[str]) -> Iterator[str]:
        return (name for name in names if not self.may_have(name))


def argument_slip(case: Case, declared: Mapping[str, Collection[str]]) -> str | None:
    """Describes the first argument that the case rules on, and that its tool does not declare."""
    ruled = [("expect_no_calls", pattern.tool, pattern.arguments) for pattern in _forbidden(case)]
    ruled += [("stub_rules", rule.tool, rule.when) for rule in case.stub_rules]
    for field, name, arguments in ruled:
        known = [key for tool, keys in declared.items() if names_tool(name, tool) for key in keys]
        for key in arguments if known else ():
            if key not in known:
                hint = did_you_mean(key, known) or f" It has {', '.join(sorted(known))}."
                return f"`{field}` names an argument '{key}', which {name} does not have.{hint}"
    return None


def _forbidden(case: Case) -> list[CallPattern]:
    return [each for checks in case.all_checks for each in call_patterns(checks.expect_no_calls)]
