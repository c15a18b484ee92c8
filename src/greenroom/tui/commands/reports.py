"""Commands that only show something."""

from greenroom.amounts import exact_money
from greenroom.errors import GreenroomError
from greenroom.local.project import NO_AGENTS
from greenroom.local.worktrees.changes import uncommitted
from greenroom.models.usage import Usage
from greenroom.runtime.history import clip
from greenroom.runtime.labels import cost_label
from greenroom.sandbox.git import GitError
from greenroom.text import counted, one_line
from greenroom.tui.controller import Controller
from greenroom.tui.drawing.lines import agent_color, joined
from greenroom.tui.drawing.status import short_path
from greenroom.tui.state.command_names import skill_name
from greenroom.tui.state.entries import Listing, Note, Patch, Span

_DIFF_CHARACTERS = 100_000
_SERVER_STYLES = {"connected": "green", "failed": "red"}


async def agents(controller: Controller, _: str) -> None:
    await controller.session.refresh()
    project = controller.session.project
    rows: list[tuple[Span, str]] = []
    for name, agent in sorted(project.agents.items()):
        tools = "all tools" if agent.scope.allow is None else ", ".join(agent.scope.allow)
        where = "worktree" if agent.isolated else ""
        asks = f"asks before {', '.join(agent.scope.ask)}" if agent.scope.ask else ""
        limits = joined(tools or "no tools", asks, agent.mode or "", agent.model or "", where)
        key = (f"● {name}", f"bold {agent_color(agent.color or 'default')}")
        rows.append((key, f"{one_line(agent.description, 200)}\n{limits}".strip()))
    rows += [((f"✗ {name}", "red"), project.shorten(why)) for name, why in project.skipped.items()]
    hint = "Ask for one by name. ctrl+t shows those at work." if rows else NO_AGENTS
    controller.show(Listing("Agents", rows, hint))


async def skills(controller: Controller, _: str) -> None:
    await controller.session.refresh()
    rows = [
        (
            f"/{skill_name(name)}",
            joined(one_line(skill.description, 200), "" if skill.trusted else "untrusted"),
        )
        for name, skill in sorted(controller.session.project.skills.items())
    ]
    none = "None yet. A skill is .agents/skills/NAME/SKILL.md."
    controller.show(Listing("Skills", rows, "" if rows else none))


async def mcp(controller: Controller, _: str) -> None:
    rows, servers = [], controller.session.host.servers
    for name, server in servers.shared.connections.items():
        offer, tools, prompts = server.offer, server.tool_names, server.prompt_commands
        resources = counted(len(offer.resources), "resource") if offer.resources else ""
        state = joined(server.state, server.error or joined(counted(len(tools), "tool"), resources))
        key = (name, _SERVER_STYLES.get(server.state, "yellow"))
        rows.append((key, "\n".join(filter(None, [state, ", ".join(tools), ", ".join(prompts)]))))
    rows += [((name, "dim"), "disabled") for name in servers.disabled]
    none = "" if rows else "None. `greenroom mcp add` adds one."
    controller.show(Listing("MCP servers", rows, _untrusted(controller) or none))


async def hooks(controller: Controller, _: str) -> None:
    rows = [
        (f"{event} {hook.matcher}".strip(), joined(hook.command, "waits for trust" * hook.waits))
        for event, hook in controller.session.hooks.listed()
    ]
    none = "" if rows else "None. They are `hooks` in .agents/settings.json."
    controller.show(Listing("Hooks", rows, _untrusted(controller) or none))


async def cost(controller: Controller, _: str) -> None:
    session = controller.session
    rows: list[tuple[Span, str]] = [(("total", "bold"), _usage(session.usage))]
    for task in session.tasks.values():
        key = (f"● {task.info.type}", agent_color(task.info.color))
        rows.append((key, joined(_usage(task.thread.usage), task.info.description)))
    footer = "Each figure includes the agents below it." if session.tasks else ""
    if session.usage.cost_usd is None:
        footer += " Give the connection price_in_per_mtok and price_out_per_mtok to see a cost."
    controller.show(Listing("Cost", rows, footer.strip()))


async def status(controller: Controller, _: str) -> None:
    session = controller.session
    project, options, window = session.project, session.host.options, session.model.context_window
    effort = session.agent.options.effort
    loaded = (
        counted(len(project.agents), "agent"),
        counted(len(project.skills), "skill"),
        counted(len(session.host.servers.shared.connections), "MCP server"),
    )
    rows = [
        ("session", joined(session.id, session.host.store.name)),
        ("workspace", short_path(project.root)),
        ("agent", session.agent.name),
        ("model", joined(session.model.id, f"{effort} effort" if effort else "")),
        ("mode", joined(session.mode, "sandbox" if options.sandbox else "")),
        ("context", f"{session.thread.tokens:,}{f' of {window:,}' if window else ''} tokens"),
        ("cost", joined(cost_label(session.usage), _limit(options.max_cost))),
        ("loaded", joined(*loaded)),
    ]
    controller.show(Listing("Status", rows, _untrusted(controller)))


async def diff(controller: Controller, _: str) -> None:
    try:
        changes = await uncommitted(controller.options.root)
    except GitError as error:
        cause = one_line(str(error), 200)
        raise GreenroomError(f"/diff needs a git repository with a commit: {cause}") from None
    controller.show(Patch(clip(changes, _DIFF_CHARACTERS)) if changes else Note("No changes."))


def _usage(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    tokens = f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"
    return joined(cost_label(usage), tokens)


def _limit(max_cost: float | None) -> str:
    return "" if max_cost is None else f"stops at {exact_money(max_cost)}"


def _untrusted(controller: Controller) -> str:
    files = len(controller.session.project.untrusted)
    return f"What {counted(files, 'untrusted file')} would add is off: see /trust." if files else ""
