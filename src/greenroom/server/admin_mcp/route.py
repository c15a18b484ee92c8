"""`/mcp`. Each tool runs with the rights of the caller's key."""

from dataclasses import replace

from greenroom.server.admin_mcp import designing, running
from greenroom.server.auth import origin_of
from greenroom.server.gateway.exchange import Exchange
from greenroom.server.gateway.mcp.server import serve_tools

TOOLS = designing.tools + running.tools

INSTRUCTIONS = """\
Greenroom keeps AI agents, tests them and serves them. An agent is a spec with numbered versions. \
It runs on stage and in production, and production takes only what passed the spec's tests.

To build one:
1. get_spec_schema and list_catalog: what a spec may hold, and what it can name.
2. register_agent, then design_agent: set llm.connection, instructions and tests.
3. run_tests. Read each failure, fix its cause with design_agent, and run again. Do not weaken or \
remove a test to make it pass unless the user agrees: promotion reports that.
4. chat_with_agent, with env "stage", tries it. run_harness_job gives any agent a long task.
5. When the user wants it live: promote_to_production, or ship_agent, which tests first.

Editing never changes what is deployed. Tell the user of `warnings`, and when `mock` is true: the \
agent then has no model and echoes its input. Report a test run by its `outcome`: never say that a \
`skipped` one passed. An admin sets up connections, secrets and keys, \
not here. Never put a credential in a spec: write secret://NAME.

A job that is `waiting` needs a person's approval, which no tool here gives. Show the user the \
call: they answer in the console, or with `greenroom approvals allow ID`."""


async def handle(exchange: Exchange) -> None:
    actor = replace(exchange.actor, origin=origin_of(exchange.actor.platform, exchange.request))
    await serve_tools(replace(exchange, actor=actor), "greenroom", TOOLS, INSTRUCTIONS)
