from greenroom.tools.tool import CallContext


async def use(tool, may_read=lambda path: True, **arguments):
    """Calls a tool as the runtime does once it is permitted."""
    return await tool.run(tool.parse(arguments), CallContext("call", may_read))
