"""Who stands where in a session: the main agent's rights, and whom an agent can delegate to."""

from collections.abc import Iterable

from greenroom.agents.agent import Agent
from greenroom.policy.modes import Mode
from greenroom.policy.names import BUILTIN_TOOLS
from greenroom.policy.rights import Rights, SessionPolicy
from greenroom.session.settings import DEFAULT_MODE, Settings

MAIN = "main"  # the main agent's name when no definition gives one
DEFAULT = "default"
FORK = "fork"


def starting_mode(given: Mode | None, agent: Agent, settings: Settings) -> Mode:
    return given or agent.mode or settings.permission_mode or DEFAULT_MODE


def main_rights(policy: SessionPolicy, agent: Agent, mode_given: bool) -> Rights:
    """A definition's mode is a ceiling that only the command line lifts."""
    return Rights.main(policy, agent.name, agent.scope, None if mode_given else agent.mode)


def missing_tools(rights: Rights, settings: Settings) -> dict[str, str]:
    """The built-in tools that an agent lacks for where it stands, whatever its lists say."""
    missing = {}
    if rights.depth >= settings.subagent_depth:
        missing["Task"] = (
            f"{rights.name} is at the depth limit (subagentDepth is {settings.subagent_depth})"
        )
    if rights.parent:
        for tool in ("AskUserQuestion", "ExitPlanMode"):
            missing[tool] = "only the main agent talks to the user"
    return missing


def listed_mcp_tools(agent: Agent, parent: Rights) -> list[str]:
    """The MCP tools and patterns on the lists that bind it: known before any server connects."""
    scopes = [agent.scope, *(link.own_scope for link in parent.lineage)]
    listed = (entry for scope in scopes for entry in scope.allow or ())
    return sorted({entry for entry in listed if entry.startswith("mcp__")})


def unusable(agent: Agent, parent: Rights, session_tools: Iterable[str] = ()) -> str | None:
    """Why, if its tool list has nothing in common with the parent's tools."""
    if not agent.scope.allow:  # It inherits, or asks for none.
        return None
    child = parent.child(agent.name, agent.scope, agent.mode)
    if any(map(child.offers, (*BUILTIN_TOOLS, *session_tools, *listed_mcp_tools(agent, parent)))):
        return None
    return (
        f"{agent.name} is unusable from {parent.name}: its tools ({', '.join(agent.scope.allow)}) "
        f"have nothing in common with those that {parent.name} may use, and a subagent never "
        "gets a tool that its parent lacks."
    )
