"""Opens a session, new or resumed, from the command line's choices."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from greenroom.agents.agent import Agent
from greenroom.agents.problems import listed
from greenroom.errors import ConfigError
from greenroom.local.checkpoints import Checkpoints
from greenroom.local.hooks.running import Hooks
from greenroom.local.host import LocalHost, open_workspace, read_project, skill_folders
from greenroom.local.main_agent import MainAgent
from greenroom.local.model_choice import (
    Chain,
    default_model,
    defined_model,
    named_model,
    with_fallbacks,
)
from greenroom.local.options import SessionOptions
from greenroom.local.project import Project
from greenroom.local.roster import MAIN, starting_mode
from greenroom.local.saving.records import SavedAgent
from greenroom.local.saving.revival import revive
from greenroom.local.saving.store import Log, SessionStore
from greenroom.local.servers import SessionServers, skipped_note
from greenroom.local.session import Session, require_own_loop
from greenroom.local.user import QueuedUser, User
from greenroom.local.vault import LocalVault
from greenroom.policy.modes import Mode, narrowest
from greenroom.policy.rights import Policy
from greenroom.policy.rules import Rules
from greenroom.runtime.approvals import Approvals
from greenroom.runtime.budget import CostLimit
from greenroom.runtime.events import Event, Listener, Notice, UsageReported
from greenroom.runtime.services import Services
from greenroom.runtime.tasks import Tasks
from greenroom.runtime.thread import Thread
from greenroom.runtime.transcript import FORMAT, is_prompt, is_recorded
from greenroom.sandbox.local import LocalWorkspace


async def open_session(
    options: SessionOptions,
    listener: Listener,
    user: User | None = None,
    replay: Listener | None = None,
) -> Session:
    """Opens a new session, or resumes a saved one.

    Start-up warnings reach `listener` as notices. `replay` gets a resumed session's past.
    """

    def warn(text: str) -> None:
        listener(Notice(text))

    async with AsyncExitStack() as cleanup:
        root = options.root.resolve()
        store = (
            SessionStore.resume(root, options.resume, warn)
            if options.resume
            else SessionStore(root, warn)
        )
        cleanup.callback(store.close)
        log = store.read() if options.resume else Log()
        options = _with_saved_choices(replace(options, root=root), log)

        project = await read_project(options)
        if guards := project.unresolved:
            raise ConfigError(
                "\n  ".join(["Claude Code had guards that do not hold here:", *guards])
            )
        agent = _main_agent(options, project, log)
        for warning in (*project.warnings, *project.warnings_for(agent.name)):
            warn(warning)
        services = Services(LocalVault({}))
        cleanup.push_async_callback(services.aclose)
        model = _model(options, project, agent, log, warn)
        mode = _mode(options, project, agent, log)
        given = Rules.parse(options.allowed_tools)
        plan_file = store.folder / "plan.md"
        policy = Policy(root, mode, plan_file=plan_file, command_line=given.allow)
        policy.readable = skill_folders(project)

        outside = await cleanup.enter_async_context(LocalWorkspace(root))
        hooks = Hooks(project.settings.hooks, outside, store.id, store.path, user is not None)
        hooks.require_trust()
        cleanup.push_async_callback(hooks.aclose)
        workspace = await open_workspace(root, options.sandbox, policy, hooks.exported)
        await cleanup.enter_async_context(workspace)
        configured = (*options.mcp_servers, *project.settings.mcp_servers.values())
        idle = options.no_tools or not agent.has_workspace
        servers = SessionServers(
            () if idle else configured, Agent(name=MAIN) if options.no_tools else agent, root
        )
        cleanup.push_async_callback(servers.aclose)
        queued = QueuedUser(user, lambda rules: host.allow_always(rules)) if user else None
        host = LocalHost(
            options=options,
            project=project,
            policy=policy,
            store=store,
            checkpoints=Checkpoints(root, store, log, warn, eager=bool(user) and not idle),
            services=services,
            workspace=workspace,
            servers=servers,
            user_hooks=hooks,
            approvals=Approvals(queued.approve if queued else None),
            tasks=Tasks(project.settings.subagent_concurrency),
            cleanup=AsyncExitStack(),
        )

        thread = Thread(_recorder(host, listener))
        if options.max_cost is not None:
            await _require_prices(with_fallbacks(model, agent, project.settings)[0], services)
            thread.budget = CostLimit(lambda: host.spent, options.max_cost)
        main = MainAgent(host, agent, model, thread, queued)
        notes = [*main.skill_notes(), *skipped_note(servers.skipped)]
        everyone = (agent, *agent.own_agents.values(), *project.agents.values())
        own = {
            name for each in everyone if each.tools or each.bundle for name in each.own_tool_names
        }
        for note in (*given.warnings(own), *policy.rules.warnings(own), *notes):
            warn(note)
        if why := policy.why_mode_is_off:
            warn(why)
        session = Session(host, main)
        if options.resume:
            if log.format < FORMAT:  # so that the release that began it will not misread the rest
                store.open_log(None)
            revive(main, log, store, replay)
            main.save()
        source = "resume" if options.resume else "clear" if options.after_clear else "startup"
        if context := await session.hooks.start_session(source):
            session.tell(context)
        if options.sandbox and hooks.exported:
            warn(f"the sandbox does not get CLAUDE_ENV_FILE's variables: {listed(hooks.exported)}")
        await hooks.require_programs()  # only now, as a hook at the start may install them
        host.cleanup = cleanup.pop_all()
    return session


def _with_saved_choices(options: SessionOptions, log: Log) -> SessionOptions:
    if not (saved := log.choices):
        return options
    return replace(
        options,
        effort=options.effort or saved.effort,
        adhoc=options.adhoc or saved.adhoc,
        agent_file=options.agent_file or (None if options.agent else saved.agent_file),
        config_from=options.config_from or saved.config_from,
        sandbox=options.sandbox or saved.sandbox,
    )


def _main_agent(options: SessionOptions, project: Project, log: Log) -> Agent:
    if isinstance(options.agent, str) and project.from_file:
        return project.agent(project.from_file)
    if options.agent is not None:
        return project.agent(options.agent) if isinstance(options.agent, str) else options.agent
    if log.agent is None:
        if options.resume:
            raise ConfigError("the session's agent cannot be read. Name one with --agent.")
        return Agent(name=MAIN)
    name = log.agent.name
    if replace(log.agent, effort=None) == SavedAgent(name=MAIN):  # Not a definition of that name.
        return Agent(name=MAIN)
    if log.agent.has_hooks and name not in project.agents:
        project.agent(name)  # says why the file with its guards cannot be used
    return log.agent.revive(project.agent(name) if name in project.agents else None)


def _mode(options: SessionOptions, project: Project, agent: Agent, log: Log) -> Mode:
    if agent.kind != "chat" and options.mode in (Mode.READ_ONLY, Mode.PLAN):
        raise ConfigError(
            f"{agent.name} is a {agent.kind} agent with tools of its own, which {options.mode} "
            "mode cannot hold back. Leave the mode out."
        )
    mode = starting_mode(options.mode, agent, project.settings)
    if options.mode or not log.choices:
        return mode
    if options.agent and log.agent and log.agent.mode is log.choices.mode:
        return mode  # The saved mode was that of the definition which --agent replaces.
    return narrowest(mode, log.choices.mode)  # A wide mode is asked for each time.


def _model(
    options: SessionOptions, project: Project, agent: Agent, log: Log, warn: Callable[[str], None]
) -> Chain:
    if agent.kind != "chat":  # It brings a model of its own, or none.
        if options.model and isinstance(options.agent, str):
            require_own_loop(agent)
        return defined_model(agent, project.settings)[0] or []
    if id := options.model or (log.choices and log.choices.model):
        return named_model(id, project.settings)
    model, note = defined_model(agent, project.settings)
    if note:
        warn(note)
    return default_model(project.settings) if model is None else model


async def _require_prices(chain: Chain, services: Services) -> None:
    for connection, name in chain:
        if await services.models.client.price(connection, name) is None:
            raise ConfigError(
                f"--max-cost needs the price of {connection.name}/{name}, which is not known. Give "
                "its connection price_in_per_mtok and price_out_per_mtok in settings, or limit the "
                "run with --timeout."
            )


def _recorder(host: LocalHost, listener: Listener) -> Listener:
    def record(event: Event) -> None:
        if isinstance(event, UsageReported):
            host.spent += event.usage
        if is_recorded(event):
            host.store.append(event.task, event)
        if event.task is None and is_prompt(event):
            host.checkpoints.prompted()
        listener(event)

    return record
