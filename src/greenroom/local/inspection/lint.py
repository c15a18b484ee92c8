"""What `greenroom agents check` finds: each file's own problems, and names that lead nowhere."""

from collections.abc import Iterator

from greenroom.agents.agent import Agent
from greenroom.agents.problems import Problem
from greenroom.local.project import Project
from greenroom.policy.names import DEFAULT, FORK
from greenroom.text import slugify


def lint_project(project: Project) -> list[Problem]:
    problems = [*project.problems, *project.settings.unresolved]
    for name, agent in project.agents.items():
        lines = project.lines.get(name, {})
        problems += [
            Problem.on_line(agent.path or "", lines.get(key, 1), "warning", message)
            for key, message in _loose_ends(agent, project)
        ]
    return sorted(problems, key=lambda p: (p.file, p.line, p.severity, p.message))


def _loose_ends(agent: Agent, project: Project) -> Iterator[tuple[str, str]]:
    for name in agent.skills:
        if name in agent.own_skills:
            continue
        if name not in project.skills:
            yield "skills", f"there is no skill {name!r}"
        elif not project.skills[name].model_invocable:
            yield "skills", f"the skill {name!r} sets disable-model-invocation: it is not preloaded"
    for missing in agent.knowledge.missing(project.root) if agent.knowledge else ():
        yield "knowledge", f"there is no knowledge {missing}"
    for server in agent.mcp_servers:
        if isinstance(server, str) and server not in project.settings.mcp_servers:
            yield "mcpServers", f"no trusted settings give an MCP server {server!r}"
    slugs = set(map(slugify, project.agents)) if agent.sub_agents else ()
    for key, name in (
        *(("tools", name) for name in agent.scope.subagent_types if "*" not in name),
        *(("spec", slug) for slug in agent.sub_agents if slug not in slugs),
    ):
        if name not in project.agents and name not in (DEFAULT, FORK):
            yield key, f"there is no agent {name!r} to delegate to"
