"""An agent's effective rights, read from the same objects that enforce them."""

from collections.abc import Sequence
from dataclasses import dataclass

from greenroom.agents.agent import Agent
from greenroom.local.project import Project
from greenroom.local.roster import (
    MAIN,
    main_rights,
    missing_tools,
    starting_mode,
)
from greenroom.policy.actions import Delegate, Deny
from greenroom.policy.modes import Mode
from greenroom.policy.names import BUILTIN_TOOLS
from greenroom.policy.rights import Policy, Rights
from greenroom.policy.rules import Rules
from greenroom.runtime.delegation import listed_mcp_tools, unusable


@dataclass(frozen=True)
class ToolRight:
    name: str
    granted: bool
    reason: str


@dataclass(frozen=True)
class Explanation:
    chain: list[str]  # from the main agent down
    mode: Mode
    mode_reason: str
    tools: list[ToolRight]
    problems: list[str]  # why this delegation would be refused


def explain(project: Project, name: str, under: Sequence[str], mode: Mode | None) -> Explanation:
    """Works out a subagent's rights. `under` are its ancestors, from the main agent down."""
    main = project.agent(under[0]) if under else Agent(name=MAIN)
    settings = project.settings
    policy = Policy(
        project.root,
        starting_mode(mode, main, settings),
        Rules.parse(settings.allow, settings.deny, settings.ask, settings.switches),
    )
    rights = main_rights(policy, main, mode is not None)
    rights.own_tools = frozenset(main.own_tool_names)
    problems: list[str] = []
    for step in (*under[1:], name):
        parent, agent = rights, project.agent(step, delegated=True)
        decision = parent.decide("Task", Delegate(agent.name))
        refusal = decision.reason if isinstance(decision, Deny) else None
        too_deep = missing_tools(parent, settings).get("Task")
        problems += filter(None, [refusal or too_deep, unusable(agent, parent)])
        own = frozenset(agent.own_tool_names)
        rights = parent.child(agent.name, agent.scope, agent.mode, own_tools=own)

    entries = (*settings.mcp_servers.values(), *agent.mcp_servers)
    servers = {each.name for each in entries if not (isinstance(each, str) or each.disabled)}
    mcp = sorted({*listed_mcp_tools(agent, parent), *(f"mcp__{server}__*" for server in servers)})
    absent = missing_tools(rights, settings)
    tools = [_tool(rights, tool, absent.get(tool)) for tool in (*BUILTIN_TOOLS, *mcp)]
    tools += [_own_tool(rights, tool, agent) for tool in sorted(own.difference(BUILTIN_TOOLS))]
    chain = [link.name for link in rights.lineage]
    return Explanation(chain, rights.mode, _mode_reason(rights), tools, problems)


def _tool(rights: Rights, name: str, absent: str | None) -> ToolRight:
    if reason := rights.withheld(name) or absent:
        return ToolRight(name, False, reason)
    reason = "inherited" if rights.own_scope.allow is None else f"in the tools of {rights.name}"
    patterned = [
        [str(rule) for rule in allowlist if rule.names(name)]
        for allowlist in rights.scope.allowlists
        if all(rule.pattern for rule in allowlist if rule.names(name))
    ]
    for only in dict.fromkeys(", ".join(rules) for rules in patterned if rules):
        reason += f"; only {only}"
    if asked := [str(r) for r in rights.ask_rules if r.names(name) or r.asks_before(name)]:
        reason += f"; asks under the rule {', '.join(dict.fromkeys(asked))}"
    denied = [str(r) for r in (*rights.policy.rules.deny, *rights.scope.denied) if r.names(name)]
    return ToolRight(name, True, f"{reason}; never {', '.join(denied)}" if denied else reason)


def _own_tool(rights: Rights, name: str, agent: Agent) -> ToolRight:
    if reason := rights.withheld(name):
        return ToolRight(name, False, reason)
    reason = f"in the file of {agent.name}"
    if agent.knowledge and name.startswith("knowledge__"):
        reason += f"; on {', '.join(agent.knowledge.paths)}"
    if asked := [str(rule) for rule in rights.ask_rules if rule.names(name)]:
        reason += f"; asks under the rule {', '.join(dict.fromkeys(asked))}"
    return ToolRight(name, True, reason)


def _mode_reason(rights: Rights) -> str:
    if rights.mode is rights.policy.mode_in_force and (why := rights.policy.why_mode_is_off):
        return why
    if rights.ceiling is rights.mode:
        return f"set by {rights.name}"
    above = (link.name for link in rights.lineage if link.ceiling is rights.mode)
    source = next(above, "the session")
    if rights.ceiling:
        return f"{rights.name} asks for {rights.ceiling}, and is clamped by {source}"
    return f"inherited from {source}"
