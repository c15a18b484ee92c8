"""What a case puts in place of the agent's tools, and of the person who approves their calls."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from greenroom.agents.agent import Agent
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.live_writes import (
    own_stubs,
    refusing_agents,
    unstaged_servers,
    unstaged_writers,
)
from greenroom.errors import GreenroomError
from greenroom.evals.calls import is_among, names_tool
from greenroom.evals.context import TrialContext
from greenroom.evals.tool_names import ToolNames
from greenroom.runtime.approvals import APPROVER, Approval, ApprovalRequest
from greenroom.runtime.events import ApprovalAnswered, ApprovalAsked, Listener
from greenroom.tools.mcp.tool import McpTool
from greenroom.tools.tool import (
    Arguments,
    CallContext,
    ServerUnreachable,
    Tool,
    ToolError,
    ToolOutput,
    ToolWrapper,
)

if TYPE_CHECKING:
    from greenroom.tools.mcp.connection import McpConnection


class StandIns:
    """The `Tester` of one trial. It keeps the faults that leave the trial with no verdict."""

    def __init__(
        self, bundle: Bundle, author: Bundle, case: Case, context: TrialContext, record: Listener
    ) -> None:
        self.faults: list[str] = []
        self.names = ToolNames(author, case, context.tools.get(bundle.slug, ()))
        self.declared: dict[str, set[str]] = defaultdict(set)  # each offered tool's arguments
        self._bundle, self._author, self._case = bundle, author, case
        self._record = record
        self._scrub = context.runner.services.credentials.scrub_error
        self._refusing = refusing_agents(bundle, author)
        self._questions = 0
        # Another version of the agent may well lack a tool that the author's case names.
        self._is_authors = bundle.slug == author.slug and bundle.spec.mcps == author.spec.mcps

    async def connected(self, servers: "Sequence[McpConnection]") -> None:
        for server in servers:
            if cause := await _why_unreachable(server):
                said = self._scrub(cause).rstrip(".")
                raise self.fault(f"MCP server {server.name} could not be reached: {said}.")
            self.names.add_server(server.name, (tool.spec.name for tool in server.tools))
        if servers and self._is_authors and (slip := self.names.slip()):
            raise self.fault(slip)

    def tool(self, tool: Tool[Any], agent: Agent) -> Tool[Any]:
        assert agent.bundle is not None
        name = tool.spec.name
        self.declared[name].update(tool.spec.parameters.get("properties", ()))
        own = own_stubs(agent.bundle, self._bundle, self._author).get(name)
        refused = agent.bundle.slug in self._refusing and self._writes_live(tool, agent.bundle)
        return _Tested(tool, self, own, refused)

    async def approve(self, request: ApprovalRequest) -> Approval:
        call, task = request.call, request.task
        answers = self._case.approvals.items()
        allowed = {answer for name, answer in answers if names_tool(name, call.name)} == {"allow"}
        self._questions += 1
        id = f"approval_{self._questions}"
        self._record(
            ApprovalAsked(id, request.agent, call, request.reason, request.diff, task=task)
        )
        self._record(ApprovalAnswered(id, allowed, "the case", task=task))
        return Approval("once" if allowed else "deny", by=APPROVER)

    def stub(self, tool: str, arguments: Mapping[str, Any], own: Any = None) -> str | None:
        """Returns a call's result from the first rule that fits, `stubs` or the tool's own."""
        rules = (rule for rule in self._case.stub_rules if is_among(rule.when, arguments))
        given = [*((rule.tool, rule.result) for rule in rules), *self._case.stubs.items()]
        for name, result in given + ([] if own is None else [(tool, own)]):
            if names_tool(name, tool):
                return result_text(result)
        return None

    def fault(self, reason: str) -> GreenroomError:
        """Notes why the trial can have no verdict, and returns that as an error."""
        if reason not in self.faults:
            self.faults.append(reason)
        return GreenroomError(reason)

    def _writes_live(self, tool: Tool[Any], agent: Bundle) -> bool:
        while isinstance(tool, ToolWrapper):
            tool = tool.tool
        if not isinstance(tool, McpTool):
            return any(writer.name == tool.spec.name for writer in unstaged_writers(agent))
        # In a sandbox, a subagent also has the servers of the agents above it.
        unstaged = (name for each in self._bundle.walk() for name in unstaged_servers(each))
        return not tool.listed.read_only and tool.server in unstaged


def result_text(result: Any) -> str:
    """Spells a stub's result as the model reads it."""
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


async def _why_unreachable(server: "McpConnection") -> str | None:
    try:
        await server.probe()
    except ToolError as error:
        return server.error or str(error)
    return None if server.state == "connected" else server.error or "it has not answered"


class _Tested(ToolWrapper):
    """Looks the same to the model. It gives a stub's result, is refused, or else runs."""

    def __init__(self, tool: Tool[Any], stand_ins: StandIns, own_stub: Any, refused: bool) -> None:
        super().__init__(tool)
        self._stand_ins = stand_ins
        self._own_stub = own_stub
        self._refused = refused

    async def preview(self, args: Any, context: CallContext) -> str | None:
        return await self.tool.preview(args, context) if self._stub(args) is None else None

    async def run(self, args: Any, context: CallContext) -> ToolOutput:
        if (text := self._stub(args)) is not None:
            return ToolOutput(text, detail={"stubbed": True})
        if self._refused:
            self._stand_ins.fault(
                f"It called {self.spec.name}, which could change something in production. "
                "`live_writes: false` refused the call. Give the tool a stub or a `stage.url`."
            )
            raise ToolError("the call was refused, and must not be made again.")
        try:
            return await self.tool.run(args, context)
        except ServerUnreachable as error:
            self._stand_ins.fault(f"{self.spec.name} could not reach its server: {error}")
            raise

    def _stub(self, args: Any) -> str | None:
        if isinstance(args, Arguments):
            args = args.model_dump(mode="json", by_alias=True)
        return self._stand_ins.stub(self.spec.name, args, self._own_stub)
