"""Answers for tools in a call that is no test case."""

from greenroom.runtime.approvals import Approval
from greenroom.tools.tool import ToolOutput, ToolWrapper


class Stubs:
    """A `Tester` that gives each named tool's result, and denies every approval."""

    def __init__(self, **results):
        self.results = results

    async def connected(self, servers):
        pass

    def tool(self, tool, agent):
        name = tool.spec.name
        return _Stubbed(tool, self.results[name]) if name in self.results else tool

    async def approve(self, request):
        return Approval("deny")


class _Stubbed(ToolWrapper):
    def __init__(self, tool, text):
        super().__init__(tool)
        self.text = text

    async def run(self, args, context):
        return ToolOutput(self.text)
