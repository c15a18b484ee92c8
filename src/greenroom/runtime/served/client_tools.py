"""Which of a caller's tools, and of an MCP server's, a published definition may use."""

from collections.abc import Sequence

from greenroom.agents.agent import Agent
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.resolve import resolve
from greenroom.models.model import ToolSpec
from greenroom.policy.modes import Mode
from greenroom.policy.names import BUILTIN_TOOLS, EDITORS, READERS, SHELL_COMPANIONS, canonical
from greenroom.policy.scope import Scope

EVALUATION_TOOLS = {
    "list_files": "GlobSearch",
    "read_file": "ReadFile",
    "write_file": "WriteFile",
    "run_command": "Bash",
}
_CHANGE_NOTHING = (*READERS, "WebFetch", "TodoWrite", "AskUserQuestion", "ExitPlanMode")


def offered_client_tools(bundle: Bundle, env: Env, sent: Sequence[ToolSpec]) -> list[ToolSpec]:
    if not (sent and bundle.spec.llm.client_tools):
        return []
    agent, named = resolve(bundle, env), {tool.name: tool for tool in sent}
    return [tool for name, tool in named.items() if _accepts_client_tool(agent, name)]


def _accepts_client_tool(agent: Agent, name: str) -> bool:
    """The caller runs these, out of our sight. So a tool is offered whole, or not at all."""
    scope = agent.scope
    if (scope.allow is None or "*" in scope.allow) and not scope.deny and not only_reads(agent):
        return True
    tool = EVALUATION_TOOLS.get(name) or canonical(name)
    if tool not in BUILTIN_TOOLS or (only_reads(agent) and tool not in _CHANGE_NOTHING):
        return False
    return scope.covers(tool) and not limited_by_pattern(scope, tool)


def accepts_mcp_tool(agent: Agent, name: str, read_only: bool) -> bool:
    return agent.scope.covers(name) and (read_only or not only_reads(agent))


def only_reads(agent: Agent) -> bool:
    return agent.mode in (Mode.READ_ONLY, Mode.PLAN)


def limited_by_pattern(scope: Scope, tool: str) -> bool:
    """Whether an entry such as `Bash(git log:*)` allows only some calls of a tool."""
    tool = "Bash" if tool in SHELL_COMPANIONS else tool
    # A path that one file tool may not touch is as closed to the others of its sort.
    alike = next((sort for sort in (READERS, EDITORS) if tool in sort), (tool,))
    if any(rule.pattern and rule.names(name) for rule in scope.denied for name in alike):
        return True
    listed = [[rule for rule in rules if rule.names(tool)] for rules in scope.allowlists]
    return any(rules and all(rule.pattern for rule in rules) for rules in listed)
