"""The two tools by which an agent delegates: `Task`, and `ask_<slug>` for each of `sub_agents`."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pydantic import Field

from greenroom.agents.agent import Agent
from greenroom.agents.roster import roster_text
from greenroom.policy.actions import Action, Delegate
from greenroom.policy.names import BUILTIN_TOOLS, DEFAULT, FORK
from greenroom.policy.rights import Rights
from greenroom.runtime.tasks import Task, Tasks, report_text
from greenroom.runtime.thread import Thread
from greenroom.tools.tool import Arguments, CallContext, ToolError, ToolOutput, TypedTool

_PURPOSE = """\
Delegate work to a subagent, which has its own context and returns a report. It sees only your \
prompt, so say all that it needs. Several calls in one turn run at once. A background task's \
report reaches you by itself when it ends: do other work or end your turn, and never poll.

Values for subagent_type:"""
_BUILT_IN = {
    DEFAULT: "a general agent with your tools",
    FORK: "a copy of you that starts with this conversation",
}

# Makes a subagent from the name of an agent and a few words on its task.
Create = Callable[[str, str], Task]


class _Assignment(Arguments):
    description: str = Field("", description="The task in a few words, for the user")
    prompt: str = Field(min_length=1)
    subagent_type: str | None = Field(None, description=f"Default: {DEFAULT}")
    background: bool | None = Field(
        None, description="False waits for the report. Default: the agent's own, else true"
    )
    task_id: str | None = Field(None, description="Send the prompt to this earlier task instead")


class TaskTool(TypedTool[_Assignment]):
    name = "Task"
    arguments = _Assignment

    def __init__(
        self,
        tasks: Tasks,
        thread: Thread,
        rights: Rights,
        agents: Mapping[str, Agent],
        create: Create,
    ) -> None:
        self._tasks = tasks
        self._thread = thread
        self._agents = agents
        self._create = create
        lines = [
            f"- {name}: {purpose}"
            for name, purpose in _BUILT_IN.items()
            if name not in agents and rights.may_delegate_to(name)
        ]
        roster = roster_text(a for a in agents.values() if rights.may_delegate_to(a.name))
        self.description = "\n".join([_PURPOSE, *lines, roster]).strip()

    def action(self, args: _Assignment) -> Action:
        return Delegate(self._type(args), self._in_background(args))

    async def run(self, args: _Assignment, context: CallContext) -> ToolOutput:
        task = self._tasks.started_by(self._thread, context.call_id) if context.resumed else None
        if task is None:
            if args.task_id:
                task = self._own_task(args.task_id)
            else:
                task = self._create(self._type(args), args.description or args.prompt)
            background = self._in_background(args)
            self._tasks.assign(task, args.prompt, background=background, call_id=context.call_id)
        detail = {"task_id": task.info.id}
        if task.info.background:
            text = f"task_id: {task.info.id} is running in the background. Its report will follow."
            return ToolOutput(text, detail={**detail, "background": True})
        info = await self._tasks.wait(task)
        return ToolOutput(report_text(info), is_error=info.status != "done", detail=detail)

    def _type(self, args: _Assignment) -> str:
        if args.task_id:
            return self._own_task(args.task_id).info.type
        return args.subagent_type or DEFAULT

    def _in_background(self, args: _Assignment) -> bool:
        agent = self._agents.get(self._type(args))
        usual = agent.background if agent else None
        return next(choice for choice in (args.background, usual, True) if choice is not None)

    def _own_task(self, id: str) -> Task:
        # Only its own: another agent's task may have rights that this agent lacks.
        own = {key: task for key, task in self._tasks.items() if task.parent is self._thread}
        if id not in own:
            raise ToolError(
                f"you started no task {id!r}. Yours: {', '.join(own) or 'none'}. "
                "Leave out task_id to start a new one."
            )
        return own[id]


class AskArguments(Arguments):
    message: str = Field(
        min_length=1, description="All it needs: it sees nothing else of this talk"
    )


class AskTool(TypedTool[AskArguments]):
    """`Task` for one agent, which waits for the report."""

    name = "ask"
    arguments = AskArguments

    def __init__(
        self, tasks: Tasks, thread: Thread, slug: str, agent: Agent, create: Create
    ) -> None:
        title = (agent.bundle and agent.bundle.name) or agent.name
        self.description = f"Ask the agent {title}. {agent.description}"
        self._tasks = tasks
        self._thread = thread
        self._slug = slug
        self._create = create
        self.spec = replace(self.spec, name=f"ask_{slug}")

    def action(self, args: AskArguments) -> Action:
        return Delegate(self._slug)

    async def run(self, args: AskArguments, context: CallContext) -> ToolOutput:
        task = self._tasks.started_by(self._thread, context.call_id) if context.resumed else None
        if task is None:
            task = self._create(self._slug, args.message)
            self._tasks.assign(task, args.message, background=False, call_id=context.call_id)
        info = await self._tasks.wait(task)
        return ToolOutput(info.report, is_error=info.status != "done", detail={"task_id": info.id})


def listed_mcp_tools(agent: Agent, parent: Rights) -> list[str]:
    """Returns the MCP tools and patterns on the lists that bind it, before any server connects."""
    scopes = [agent.scope, *(link.own_scope for link in parent.lineage)]
    listed = (entry for scope in scopes for entry in scope.allow or ())
    return sorted({entry for entry in listed if entry.startswith("mcp__")})


def unusable(agent: Agent, parent: Rights) -> str | None:
    """Says why the delegation must fail, if it lists tools and its parent has none of them."""
    if not (agent.scope.allow and agent.has_workspace):  # It inherits, or asks for none.
        return None
    own = frozenset(agent.own_tool_names)
    child = parent.child(agent.name, agent.scope, agent.mode, own_tools=own)
    any_mcp = ["mcp__*"] if "*" in agent.scope.allow else []
    if any(map(child.offers, (*BUILTIN_TOOLS, *own, *any_mcp, *listed_mcp_tools(agent, parent)))):
        return None
    return (
        f"{agent.name} is unusable from {parent.name}: its tools ({', '.join(agent.scope.allow)}) "
        f"have nothing in common with those that {parent.name} may use, and a subagent never "
        "gets a tool that its parent lacks."
    )
