"""Turns an agent into a prompt and tools under its rights, in the same way on every host."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from greenroom.agents.agent import Agent
from greenroom.agents.skill import Skill
from greenroom.models.model import Model
from greenroom.policy.actions import Deny
from greenroom.policy.modes import Mode
from greenroom.policy.rights import Rights
from greenroom.runtime.background import ReportedCommands
from greenroom.runtime.filters import filtered
from greenroom.runtime.host import Host
from greenroom.runtime.instructions import ProjectInstructions
from greenroom.runtime.loop import Setup
from greenroom.runtime.model_choice import Escalating, ModelChoice, is_simple
from greenroom.runtime.prompt import system_prompt
from greenroom.runtime.thread import Thread
from greenroom.runtime.toolbox import Toolbox
from greenroom.runtime.transcript import encode
from greenroom.sandbox.workspace import Workspace
from greenroom.tools.fetch import WebFetch
from greenroom.tools.mcp.instructions import servers_section
from greenroom.tools.skills import SkillLoader, SkillTool
from greenroom.tools.todo import TodoWrite
from greenroom.tools.tool import RESULT_LIMIT, Tool
from greenroom.tools.workspace.files import EditFile, ReadFile, WriteFile
from greenroom.tools.workspace.search import GlobSearch, GrepSearch
from greenroom.tools.workspace.shell import shell_tools

if TYPE_CHECKING:
    from greenroom.policy.addresses import AddressGuard

ASSUMED_WINDOW = 128_000  # tokens, for a model whose window nobody publishes


class BuiltinTools:
    """One agent's built-in tools on a workspace. They hold its background commands."""

    def __init__(
        self, workspace: Workspace, rights: Rights, thread: Thread, network: "AddressGuard | None"
    ) -> None:
        self.workspace = workspace
        self.commands = ReportedCommands(thread)
        shell = shell_tools(workspace, self.commands)
        on_files = (ReadFile, WriteFile, EditFile, GlobSearch, GrepSearch)
        self.tools: list[Tool[Any]] = [tool(workspace) for tool in on_files]
        self.tools += [*shell, WebFetch(network), TodoWrite()]
        self.shell = shell[0]
        self.skills = SkillLoader(rights, workspace.root, self.shell, reader=self.tools[0])

    async def aclose(self) -> None:
        for tool in self.tools:
            await tool.aclose()


async def assemble(
    agent: Agent,
    host: Host,
    thread: Thread,
    rights: Rights,
    choice: ModelChoice,
    builtins: BuiltinTools | None,
    more_tools: Sequence[Tool[Any]],
    *,
    callers_tools: Sequence[Tool[Any]] = (),
    awaits_tasks: bool = True,
) -> Setup:
    """Makes the agent ready for one run. `builtins` is None when it has no workspace."""
    root = (builtins or host).workspace.root
    own, servers, notices = await host.tools(agent, thread, root)
    recorded = host.recorder and host.recorder.conversation(agent, thread, host.tasks)
    if recorded:
        choose = partial(_model, agent, choice, thread, notices)
        choice = ModelChoice(await recorded.model(choice.model, choose))
        if builtins:
            builtins.skills.shell = recorded.skill_shell(builtins.shell)
    system, standard = agent.instructions, list(more_tools)
    budget = context_budget(agent, choice.model)
    if builtins:
        project = ProjectInstructions(host, builtins.workspace, rights, thread, budget // 2)
        skills = {**host.skills, **agent.own_skills}
        preloaded = {s: await builtins.skills.preload(s) for s in preloaded_skills(agent, host)}
        standard += project.watching(builtins.tools)
        if any(skill.model_invocable for skill in skills.values()):
            standard.append(SkillTool(skills, [s.name for s in preloaded], builtins.skills))
        system = system_prompt(
            root=root,
            mode=rights.mode,
            plan_file=host.policy.plan_file,
            project_instructions=await project.for_prompt(),
            more_facts=await host.facts(),
            specialization=agent.instructions,
            skills=preloaded,
            delegated=thread.parent is not None,
            isolated=builtins.workspace is not host.workspace,
            confined=host.policy.confined,
        )
    from_servers = [tool for server in servers for tool in server.tools]
    tools, clashes = _by_name(standard, own, from_servers)
    extra = [tool for tool in callers_tools if tool.spec.name not in tools]
    kept = (tool.spec.name for tool in own if tools[tool.spec.name] is tool)
    rights.own_tools = frozenset(
        [*kept, *(f"ask_{name}" for name in agent.sub_agents), *(t.spec.name for t in extra)]
    )
    notices = [*notices, *clashes]
    model = await _model(agent, choice, thread, notices)
    hooks = host.hooks(agent, thread, root)

    def make_toolbox(tools: dict[str, Tool[Any]]) -> Toolbox:
        if not builtins and rights.mode in (Mode.READ_ONLY, Mode.PLAN):
            for tool in (*own, *from_servers):  # Its mode never changes, so they could never run.
                if isinstance(rights.decide(tool.spec.name, tool.action({})), Deny):
                    tools.pop(tool.spec.name, None)
        # Sorted, so that the same tools always make the same request and caches hit.
        names = sorted(tools.keys() - {tool.spec.name for tool in extra})
        offered = [*(tools[name] for name in names), *extra] if host.offers_tools else []
        if recorded:  # inside a stub, so that a changed stub is a changed request
            offered = list(map(recorded.tool, offered))
        return Toolbox(
            [host.tester.tool(tool, agent) for tool in offered] if host.tester else offered,
            rights,
            approvals=host.approvals,
            hooks=hooks,
            surround=host.surround(root, builtins.commands if builtins else None),
            parallel=agent.parallel_tools,
            result_limit=_result_limit(agent, budget),
        )

    async def changed_toolbox() -> Toolbox | None:
        for server in servers:
            await server.up_to_date()
        if (listed := [tool for server in servers for tool in server.tools]) == from_servers:
            return None
        from_servers[:] = listed
        return make_toolbox(_by_name(standard, own, from_servers)[0])

    toolbox = make_toolbox(tools)
    system = "\n\n".join(filter(None, [system, servers_section(servers, toolbox.tools)]))

    async def on_answer(answer: str) -> None:
        if awaits_tasks:
            await host.tasks.await_mail(thread)
        if hooks and not thread.inbox:
            await hooks.stop(answer)

    return Setup(
        name=agent.name,
        model=model,
        system=system,
        toolbox=toolbox,
        options=agent.options,
        changed_toolbox=changed_toolbox if servers else None,
        read_mail=recorded.read_mail if recorded else None,
        fingerprint=_fingerprint(system, toolbox) if builtins else "",
        notices=notices,
        max_turns=agent.max_turns,
        wrap_up=agent.wrap_up,
        context_budget=budget if agent.compact else None,
        summary_hooks=hooks,
        on_answer=on_answer if builtins else None,
        on_waiting=partial(host.tasks.settle, thread) if builtins else None,
    )


def preloaded_skills(agent: Agent, host: Host) -> list[Skill]:
    """Finds those of the agent's `skills` that the `Skill` tool could load."""
    found = (agent.own_skills.get(name) or host.skills.get(name) for name in agent.skills)
    return [skill for skill in dict.fromkeys(found) if skill and skill.model_invocable]


def context_budget(agent: Agent, model: Model) -> int:
    """Returns the tokens at which to compact. It leaves room for an answer and its results."""
    percent = 75 if agent.has_workspace else 60
    return agent.context_budget or (model.context_window or ASSUMED_WINDOW) * percent // 100


def _result_limit(agent: Agent, budget: int) -> int:
    characters = budget if agent.has_workspace else budget * 3
    return min(RESULT_LIMIT, characters) if agent.compact else RESULT_LIMIT


def _by_name(*groups: Sequence[Tool[Any]]) -> tuple[dict[str, Tool[Any]], list[str]]:
    """Returns the first tool of each name, and a notice for each that loses its name."""
    tools: dict[str, Tool[Any]] = {}
    notices = []
    for group, noun in zip(groups, ("A tool", "A tool of its own", "An MCP tool"), strict=True):
        for tool in group:
            if tools.setdefault(name := tool.spec.name, tool) is not tool:
                notices.append(f"{noun} is left out: another tool is named {name}.")
    return tools, notices


async def _model(agent: Agent, choice: ModelChoice, thread: Thread, notices: list[str]) -> Model:
    model, light = filtered(choice.model, agent), choice.light
    if light:
        await light.settle()
        notices += filter(None, [light.warning])
        if light.model and is_simple(thread) and light.model.health.may_try():
            return Escalating(model, filtered(light.model, agent), thread)
    return model


def _fingerprint(system: str, toolbox: Toolbox) -> str:
    return hashlib.sha256(encode([system, toolbox.specs]).encode()).hexdigest()[:16]
