"""Reads a spec, with what its bundle has frozen, into an `Agent`."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

from greenroom.agents.agent import Agent, KnowledgePaths
from greenroom.agents.file_store import is_reference
from greenroom.agents.mcp_server import Grant, McpServer
from greenroom.agents.skill import SKILL_FOLDERS, Skill
from greenroom.agents.spec.bundle import IDENTITY, Bundle
from greenroom.agents.spec.entries import ApplyFile, CatalogMcp
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.tools import BuiltinTool, InlineMcp, InlineSkill
from greenroom.models.model import Options
from greenroom.text import slugify


def resolve(
    bundle: Bundle,
    env: Env,
    model_env: Env | None = None,
    *,
    in_terminal: bool = False,
    file: str = "",
) -> Agent:
    """Returns the agent with the tools of `env` and the models of `model_env`.

    In the terminal, or with `sandbox`, it has a workspace, and so have the agents below it.
    Paths that are not frozen start at `file`.
    """
    at_work: dict[str, Agent] = {}
    served: dict[str, Agent] = {}
    for each in bundle.walk():
        agent = _agent(each, env, model_env or env, at_work)
        if paths := each.spec.knowledge:
            agent = replace(agent, knowledge=KnowledgePaths(tuple(paths), file))
        bare = _without_workspace(agent, each, served)
        at_work[each.slug] = agent if agent.kind == "chat" else bare
        served[each.slug] = bare
        if each.spec.sandbox and agent.kind == "chat":  # As in the terminal, it can name itself.
            served[each.slug] = replace(agent, own_agents={**agent.own_agents, agent.name: agent})
    return (at_work if in_terminal else served)[bundle.slug]


def resolve_file(content: ApplyFile, path: str) -> dict[str, Agent]:
    """Returns a file's agents as the terminal runs them, by slug. Other names stay names."""
    entries, bundles = {entry.slug: entry for entry in content.agents}, dict[str, Bundle]()
    graph = {slug: entries.keys() & each.spec.needs(slug) for slug, each in entries.items()}
    for slug in TopologicalSorter(graph).static_order():
        entry = entries[slug]
        bundles[slug] = Bundle(
            **{key: getattr(entry, key) for key in IDENTITY},
            spec=entry.spec,
            skills={skill.name: skill for skill in content.skills},
            mcps={server.name: server for server in content.mcp_servers},
            sub_agents={name: bundles[name] for name in graph[slug]},
        )
    return {
        slug: _from_file(resolve(bundles[slug], "stage", in_terminal=True, file=path), path)
        for slug in entries
    }


def _from_file(agent: Agent, path: str) -> Agent:
    """Gives an agent its file's path, from which the folders of its skills are found."""
    skills = {
        name: replace(skill, folder=skill.folder and Path(path).parent / skill.folder)
        for name, skill in agent.own_skills.items()
    }
    return replace(agent, path=path, own_skills=skills)


def describe(bundle: Bundle) -> str:
    """Says what the agent is for, as an agent that delegates to it reads it."""
    answer = bundle.final_output.strip() and f"The answer: {bundle.final_output.strip()}"
    return "\n".join(filter(None, (bundle.objective.strip(), answer)))


def _agent(bundle: Bundle, env: Env, model_env: Env, below: Mapping[str, Agent]) -> Agent:
    spec, llm, execution = bundle.spec, bundle.spec.llm.at(model_env), bundle.spec.execution
    chosen = spec.harness.at(model_env) if spec.harness else llm
    steps = llm.max_steps if "max_steps" in llm.model_fields_set else None
    skills = bundle.all_skills()
    return Agent(
        name=bundle.slug,
        description=describe(bundle),
        instructions=spec.instructions.strip(),
        kind=spec.kind if chosen.connection or spec.remote else "chat",  # The mock chats.
        model=_model_id(chosen.connection, chosen.model) if chosen.connection else None,
        fallback=tuple(_model_id(each.connection, each.model) for each in llm.fallback),
        light_model=execution.light_model,
        options=Options(
            effort=None if execution.effort == "auto" else execution.effort,
            temperature=llm.temperature,
            max_output_tokens=execution.max_output_tokens,
            prompt_cache=execution.prompt_cache,
        ),
        vision=llm.vision,
        redact_secrets=llm.redact_secrets,
        tools=(*bundle.http_tools(env), *(t for t in spec.tools if isinstance(t, BuiltinTool))),
        mcp_servers=(
            *(_server(each, spec.sandbox_settings is not None) for each in bundle.mcp_servers(env)),
            *(name for name in spec.mcps if isinstance(name, str) and name not in bundle.mcps),
        ),
        memory=spec.memory,
        skills=(
            *(skill.name for skill in skills if skill.preload),
            *(name for name in spec.skills if isinstance(name, str) and name not in bundle.skills),
        ),
        sub_agents=tuple(spec.sub_agents),
        own_skills={skill.name: _skill(skill) for skill in skills},
        own_agents={
            name: replace(below[slug], name=name)
            for name, slug in spec.delegates.items()
            if slug in bundle.sub_agents
        },
        scope=spec.scope,
        mode=spec.mode,
        max_turns=execution.max_turns or steps,
        wrap_up=not execution.max_turns and steps is not None,
        parallel_tools=execution.parallel_tools,
        compact=execution.compact,
        context_budget=execution.context_budget,
        timeout_minutes=spec.delegation.timeout_minutes,
        background=spec.delegation.background,
        tests=tuple(spec.tests),
        bundle=bundle,
    )


def _without_workspace(agent: Agent, bundle: Bundle, below: Mapping[str, Agent]) -> Agent:
    """The agent as it is served with no sandbox: one prompt with all its skills, and few steps."""
    spec, options = bundle.spec, agent.options
    prompt = [agent.instructions or agent.description, *map(_skill_text, bundle.all_skills())]
    codes = any(c.workspace for c in spec.tests) or any(d.has_workspaces for d in spec.datasets)
    if not options.effort and (spec.sub_agents or codes):
        options = replace(options, effort="high", effort_yields=True)
    return replace(
        agent,
        has_workspace=False,
        instructions="\n\n".join(filter(None, prompt)),
        options=options,
        skills=(),
        own_agents={slug: below[slug] for slug in spec.sub_agents if slug in bundle.sub_agents},
        max_turns=spec.llm.max_steps,
        wrap_up=True,
    )


def _model_id(connection: str, model: str) -> str:
    return f"{connection}/{model}" if model else connection


def _server(entry: InlineMcp, has_sandbox: bool) -> McpServer:
    """Makes an MCP server's settings from its entry in a spec.

    Without a sandbox, the request holds no more than the spec asks for, and nothing waits.
    """
    grant = None
    if client := entry.client_credentials:
        grant = Grant(
            issuer=client.issuer,
            client_id=client.client_id,
            secret=client.client_secret,
            scopes=tuple(client.scopes),
        )
    return McpServer(
        name=entry.name,
        transport="http",
        url=entry.url,
        headers=entry.headers,
        grant=grant,
        instructions=has_sandbox if entry.instructions is None else entry.instructions,
        resources=has_sandbox if entry.resources is None else entry.resources,
        awaits_changes=has_sandbox,
        tool_prefix=entry.tool_prefix,
        from_catalog=isinstance(entry, CatalogMcp),
    )


def _skill(skill: InlineSkill) -> Skill:
    """Files that are frozen get a folder in the sandbox, named after their content."""
    frozen = is_reference(skill.files)
    folder = SKILL_FOLDERS / f"{slugify(skill.name)}-{skill.files[-8:]}" if frozen else skill.files
    files = skill.files if frozen else None
    return Skill(
        skill.name, skill.description, skill.content, Path(folder) if folder else None, files=files
    )


def _skill_text(skill: InlineSkill) -> str:
    parts = (f"# Skill: {skill.name}", skill.description.strip(), skill.content.strip())
    return "\n\n".join(filter(None, parts))
