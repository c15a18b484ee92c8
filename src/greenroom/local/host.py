"""The terminal as a host: what all the agents of one session have in common."""

import glob
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenroom.agents.agent import Agent
from greenroom.agents.instructions import Instructions
from greenroom.agents.skill import Skill
from greenroom.errors import ConfigError
from greenroom.folders import login_file, sign_ins_dir
from greenroom.local.checkpoints import Checkpoints
from greenroom.local.hooks.agent_hooks import AgentHooks
from greenroom.local.hooks.running import Hooks
from greenroom.local.loading.hook_reader import own_hooks, skill_hooks
from greenroom.local.model_choice import Chain, defined_model, named_model, with_fallbacks
from greenroom.local.options import SessionOptions
from greenroom.local.project import Project, load_project
from greenroom.local.saving.records import SavedAgent, SavedSkill
from greenroom.local.saving.store import SessionStore
from greenroom.local.servers import SessionServers
from greenroom.local.settings_files import save_allow_rules, save_rules
from greenroom.local.vault import (
    USER_VARIABLE,
    LocalVault,
    PassingNotes,
    local_user,
    missing_secrets,
)
from greenroom.models.usage import Usage
from greenroom.policy.modes import Mode
from greenroom.policy.names import FORK
from greenroom.policy.needs import host_of
from greenroom.policy.rights import Policy
from greenroom.policy.rules import EACH_EDIT, Rule, Rules
from greenroom.runtime.approvals import Approvals
from greenroom.runtime.events import Notice, Outcome
from greenroom.runtime.host import Equipment, Host, Worktree
from greenroom.runtime.loop import Setup
from greenroom.runtime.model_choice import ModelChoice, choose_models
from greenroom.runtime.services import Services
from greenroom.runtime.tasks import Task, Tasks
from greenroom.runtime.thread import Thread
from greenroom.runtime.toolbox import Surround
from greenroom.sandbox.local import LocalWorkspace
from greenroom.sandbox.workspace import Workspace
from greenroom.text import slugify
from greenroom.tools.tool import Tool
from greenroom.tools.workspace.background import BackgroundCommands

if TYPE_CHECKING:
    from greenroom.local.knowledge import SessionKnowledge

_STARTED_ONCE = (
    "the hooks or MCP servers in settings have changed, and this session keeps those that it "
    "started with. To take up the change, resume it."
)


@dataclass(kw_only=True)
class LocalHost(Host):
    options: SessionOptions
    project: Project  # read again before each run
    policy: Policy
    store: SessionStore
    checkpoints: Checkpoints
    services: Services
    workspace: Workspace
    servers: SessionServers
    user_hooks: Hooks
    approvals: Approvals
    tasks: Tasks
    cleanup: AsyncExitStack  # closed with the session
    spent: Usage = field(default_factory=Usage)  # since this process opened the session
    approved: tuple[str, ...] = ()  # rules that the user allowed for good in this session
    _agent_hooks: dict[str | None, AgentHooks] = field(default_factory=dict)  # by task
    _own_hook_follows_calls: bool = False  # of any definition or skill so far
    _notes: PassingNotes = field(default_factory=PassingNotes)

    def __post_init__(self) -> None:
        self.session_id = self.store.id
        self.offers_tools = not self.options.no_tools
        self._take_up_project()

    async def reload(self) -> list[str]:
        """Reads the project again, and returns the warnings that are new."""
        before = self.project
        known = set(before.warnings)
        # The commit, since a ref such as HEAD moves when the agent commits.
        self.project = await read_project(replace(self.options, config_from=self.project.commit))
        self._take_up_project()
        warnings = [warning for warning in self.project.warnings if warning not in known]
        old, new = before.settings, self.project.settings
        if (old.hooks, old.mcp_servers) != (new.hooks, new.mcp_servers):
            warnings.append(_STARTED_ONCE)
        return warnings

    def allow_always(self, rules: tuple[str, ...]) -> None:
        self.approved += rules
        self._take_up_project()
        save_allow_rules(self.options.root, rules)

    @property
    def asks_before_edits(self) -> bool:
        return EACH_EDIT in self.policy.rules.ask

    async def ask_before_edits(self, on: bool) -> None:
        """Saves or removes the ask rule `Edit`. Raises `ConfigError` if that has no effect."""

        def change(saved: list[str]) -> list[str]:
            return [text for text in saved if Rule.parse(text) != EACH_EDIT] + ["Edit"] * on

        if self.options.config_from:
            raise ConfigError("--config-from takes the rules from a commit: change them there.")
        save_rules(self.options.root, "ask", change)
        await self.reload()
        if self.asks_before_edits and not on:
            raise ConfigError(
                "Edit is also under `ask` in your own or the project's settings.json: "
                "remove it there."
            )

    def choose(self, own: Chain, agent: Agent, say: Callable[[str], None]) -> ModelChoice:
        """Puts the agent on that model, with its fallbacks and its light model."""
        chain, notes = with_fallbacks(own, agent, self.project.settings)
        for note in notes:
            say(note)
        return choose_models(self.services.models, chain, agent.light_model)

    def agent(self, name: str) -> Agent | None:
        project = self.project
        if name in project.agents or name in project.skipped:
            return project.agent(name, delegated=True)
        # `sub_agents` holds slugs. The two built-in types are nobody's slug.
        return next((a for a in project.agents.values() if slugify(a.name) == name != FORK), None)

    async def instructions(self, folder: Path) -> tuple[list[Instructions], list[str]]:
        if folder.parts:
            return await self.project.folder_instructions(folder)
        return self.project.instructions, []  # The session has warned of what they lack.

    async def model(self, agent: Agent, thread: Thread) -> ModelChoice | None:
        settings, task = self.project.settings, self.tasks[thread.id or ""]
        own, note = defined_model(agent, settings)
        if not agent.model and settings.subagent_model not in (None, "inherit"):
            own = named_model(settings.subagent_model or "", settings)
        task.note(*filter(None, [note]))
        return None if own is None else self.choose(own, agent, task.note)

    async def tools(self, agent: Agent, thread: Thread, cwd: Path) -> Equipment:
        if not self.offers_tools:
            return [], [], []
        servers, notices = await self.servers.connect(agent, self.tasks.get(thread.id or ""), cwd)
        own: list[Tool[Any]] = []
        if agent.tools or agent.memory:
            from greenroom.runtime.own_tools import own_tools  # Most definitions have none.

            # The user has trusted the file, so its tools may reach this machine, as MCP servers do.
            own = own_tools(agent, self.services, lambda: self._notes, lambda tool: True)
        if agent.knowledge:
            own += self._knowledge.tools(agent.knowledge)
            missing = agent.knowledge.missing(self.policy.root)
            notices = [*notices, *(f"It has no knowledge {each}." for each in missing)]
        if personal := ", ".join(tool.spec.name for tool in own if tool.needs_user):
            thread.user = local_user()
            if not thread.user:
                notices = [*notices, f"To use {personal}, name an end user in {USER_VARIABLE}."]
        return own, servers, [*notices, *_lacking(agent)]

    async def run_external(
        self, agent: Agent, thread: Thread, assemble: Callable[[], Awaitable[Setup]]
    ) -> Outcome:
        from greenroom.runtime.call import Call, ExternalRun
        from greenroom.runtime.harness.settings import unhonoured
        from greenroom.runtime.served.runner import Runner

        assert agent.bundle is not None
        spec, connections = agent.bundle.spec, self.project.settings.connections
        bundle, hosts = (
            agent.bundle,
            [host_of(spec.remote.at("stage").url) or ""] if spec.remote else [],
        )
        if self.policy.mode in (Mode.READ_ONLY, Mode.PLAN):
            thread.emit(Notice(f"{self.policy.mode} mode does not bind a {agent.kind} agent."))
        if spec.harness:
            if (name := spec.harness.at("stage").connection) not in connections:
                raise ConfigError(f"{agent.name} needs the connection '{name}' in your settings.")
            bare = spec.model_copy(update={"sandbox": False})  # Here that key changes nothing.
            bundle = replace(bundle, spec=bare, connections={name: connections[name]})
            for text in unhonoured(bundle, "stage"):
                thread.emit(Notice(text))
        async with Runner(LocalVault(connections), allow_hosts=hosts) as runner:
            run = ExternalRun(bundle, "stage", Call(()), thread, self.tasks, assemble)
            return await runner.run_external(run)

    def record(self, agent: Agent, task: Task) -> None:
        self.store.open_log(task.info.id)
        self.store.append(task.info.id, SavedAgent.of(agent))

    def hooks(self, agent: Agent, thread: Thread, cwd: Path) -> AgentHooks:
        above = self._agent_hooks.get(thread.parent.id) if thread.parent else None
        own = own_hooks(agent, [])
        hooks = AgentHooks(self.user_hooks, own, above, thread, agent.name, cwd, self.policy)
        hooks.around_stop = self.checkpoints.around_stop_hooks
        self._agent_hooks[thread.id] = hooks
        self._own_hook_follows_calls |= any(event == "PostToolUse" for event, _ in own)
        return hooks

    def skill_loaded(self, thread: Thread, skill: Skill) -> None:
        loaded = self.user_hooks.of_skills.setdefault(thread.id, {})
        if skill in loaded:
            return
        if skill.hooks:
            self.store.append(thread.id, SavedSkill(name=skill.name))
        loaded[skill] = skill_hooks(skill, []) if skill.trusted else []
        self._own_hook_follows_calls |= any(event == "PostToolUse" for event, _ in loaded[skill])
        off = ["its hooks are off until you run `greenroom trust`"] * bool(
            skill.hooks and not skill.trusted
        )
        for warning in (*skill.warnings, *off):
            thread.emit(Notice(f"the skill {skill.name}: {warning}"))

    async def admit(self, agent: Agent, thread: Thread) -> None:
        await self.hooks(agent, thread, self.workspace.root).start()

    def surround(self, cwd: Path, commands: BackgroundCommands | None) -> Surround | None:
        if cwd != self.workspace.root:  # A worktree's changes are reviewed, and not undone.
            return None
        hooked = self._own_hook_follows_calls or bool(self.user_hooks.configured.get("PostToolUse"))
        return partial(
            self.checkpoints.around_call, commands=commands, hooked=hooked, skills=self.skills
        )

    def worktree(self, task: Task) -> Worktree:
        from greenroom.local.worktrees.task_worktree import (
            TaskWorktree,  # Most sessions need no worktree code.
        )

        return TaskWorktree(
            task,
            lambda: self.project.settings.worktree_setup,
            lambda root: open_workspace(
                root, self.options.sandbox, self.policy, self.user_hooks.exported
            ),
        )

    @cached_property
    def _knowledge(self) -> "SessionKnowledge":
        from greenroom.local.knowledge import SessionKnowledge  # Most sessions have none.

        knowledge = SessionKnowledge(self.policy)
        self.cleanup.push_async_callback(knowledge.indexes.aclose)
        return knowledge

    def _take_up_project(self) -> None:
        project, settings = self.project, self.project.settings
        self.skills = project.skills
        self.agents, self.max_depth = project.agents, settings.subagent_depth
        allow = dict.fromkeys((*settings.allow, *self.approved))
        ask = (*settings.ask, *_sign_in_rules(self.policy.root))
        self.policy.rules = Rules.parse(allow, settings.deny, ask, settings.switches)
        self.policy.readable = skill_folders(project)
        if project.has_claude_hooks:  # Their scripts are there, and must not be rewritten unasked.
            self.policy.protected = (".claude",)


def _sign_in_rules(root: Path) -> list[str]:
    """Returns rules that deny reading the saved sign-ins.

    A workspace such as the home folder holds the tokens, so its boundary does not guard them.
    """
    return [
        f"ReadFile(/{glob.escape(str(path))})"
        for path in (sign_ins_dir().resolve(), login_file().resolve())
        if path.is_relative_to(root.resolve()) and os.path.exists(path)
    ]


def _lacking(agent: Agent) -> list[str]:
    """Names what a spec asks for that only a server has."""
    if agent.bundle is None:
        return []
    spec, notices = agent.bundle.spec, missing_secrets(agent.bundle, sandbox=False)
    if agent.memory:
        notices.append("Its memory lasts as long as this session. A server keeps it for good.")
    if spec.plugins:
        notices.append(f"Only a server's catalog has its plugins: {', '.join(spec.plugins)}.")
    if agent.bundle.uses_dashboard():
        notices.append("platform_dashboard works only on a server.")
    if agent.kind == "harness":
        notices.append("A harness works in an empty sandbox of its own, and not in this folder.")
    return notices


def skill_folders(project: Project) -> tuple[Path, ...]:
    return tuple(skill.folder for skill in project.skills.values() if skill.folder)


async def read_project(options: SessionOptions) -> Project:
    return await load_project(
        options.root,
        adhoc=options.adhoc,
        trust=options.trust,
        config_from=options.config_from,
        agent_file=options.agent_file,
    )


async def open_workspace(
    root: Path, sandbox: bool, policy: Policy, variables: Mapping[str, str]
) -> Workspace:
    if not sandbox:
        return LocalWorkspace(root, variables)
    from greenroom.sandbox.confined import confined_workspace

    plan = [policy.plan_file] if policy.plan_file else []
    return await confined_workspace(root, readable=policy.readable, host_files=plan)
