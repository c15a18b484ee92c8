"""One life of a connection on the official SDK, from the handshake until either side ends it."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from greenroom import tls
from greenroom.agents.mcp_server import McpServer
from greenroom.tools.mcp.content import prompt_output, resource_list, resource_output, tool_output
from greenroom.tools.mcp.http import HttpTransport
from greenroom.tools.mcp.lists import Lists, resource_page
from greenroom.tools.mcp.masking import masked_line
from greenroom.tools.mcp.oauth import explain
from greenroom.tools.mcp.stdio import StdioTransport
from greenroom.tools.mcp.tool import CALL_TIMEOUT_S, Offer, SessionExpired
from greenroom.tools.tool import ServerUnreachable, ToolError, ToolOutput

if TYPE_CHECKING:
    from greenroom.tools.own.outbound_mcp import McpOutbound

R = TypeVar("R")
_CLIENT = types.Implementation(name="greenroom", version=version("greenroom"))
_WAITING_MESSAGES = 100
# A server's further requests are dropped: the SDK holds a task for each until its answer is read.
_REQUESTS_A_MINUTE = 600


class Link:
    def __init__(
        self,
        server: McpServer,
        cwd: Path | None,
        outbound: "McpOutbound | None",
        on_offer: Callable[[Offer], None],
        on_failed: Callable[[str], None],
    ) -> None:
        self._server = server
        self._transport = (
            StdioTransport(server, cwd)
            if server.transport == "stdio"
            else HttpTransport(server, outbound)
        )
        # A served agent has no such setting, and nobody who could use a prompt.
        advice = " The server's `timeout` setting gives it longer."
        self._how_to_wait_longer = "" if outbound else advice
        self._with_prompts = outbound is None
        self._on_offer = on_offer  # once it is connected, and at each change
        self._on_failed = on_failed
        self._client: Client | None = None
        self._lists: Lists | None = None
        self._life = anyio.CancelScope()
        self._failed = False
        self.needs_sign_in = False

    async def run(self, connect_limit_s: float) -> None:
        """Returns when the link has ended and nothing of it is left."""

        async def limit_connecting() -> None:
            await anyio.sleep(connect_limit_s)
            if self._client is None:
                self._fail(f"no answer in {connect_limit_s:g} s")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(limit_connecting)
            with self._life:
                try:
                    await self._hold_in_either_era()
                except Exception as error:  # whatever a server does must not end the session
                    self.needs_sign_in = isinstance(_leaf(error), AuthorizationRequiredError)
                    self._fail(error)
            tasks.cancel_scope.cancel()

    def stop(self) -> None:
        self._life.cancel()

    async def up_to_date(self) -> None:
        if self._lists and not self._life.cancel_called:
            await self._lists.up_to_date()

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolOutput:
        output = await self._ask(lambda client: client.call_tool(tool, arguments), tool_output)
        if self._lists and self._server.awaits_changes:
            await self._lists.after_call(tool)
        return output

    async def probe(self) -> ToolOutput:
        return await self._ask(lambda client: client.list_tools(), lambda listed: ToolOutput(""))

    async def list_resources(self, cursor: str | None) -> ToolOutput:
        return await self._ask(lambda c: resource_page(c, cursor), lambda p: resource_list(*p))

    async def read_resource(self, uri: str) -> ToolOutput:
        return await self._ask(lambda client: client.read_resource(uri), resource_output)

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> ToolOutput:
        return await self._ask(lambda client: client.get_prompt(name, arguments), prompt_output)

    async def _ask(
        self, request: Callable[[Client], Awaitable[R]], show: Callable[[R], ToolOutput]
    ) -> ToolOutput:
        assert self._client is not None
        server = f"MCP server {self._server.name}"
        timeout_s = self._server.timeout_s or CALL_TIMEOUT_S
        try:
            with anyio.fail_after(timeout_s):
                output = show(await request(self._client))
            return replace(output, text=self._transport.scrub(output.text))
        except TimeoutError:
            raise ToolError(
                f"{server} did not answer in {timeout_s:g} s, so the call was cancelled. It may "
                f"have had its effect.{self._how_to_wait_longer}"
            ) from None
        except ConnectionClosedError as error:
            raise ServerUnreachable(
                f"{server} went away during the call: {self._explain(error)}. The call "
                "may have had its effect. The next one connects again."
            ) from None
        except Exception as error:
            reason = self._explain(error)
            if self._session_is_gone(error):
                self._fail("the server ended the session")
                raise SessionExpired(f"{server} ended the session: {reason}") from None
            raise ToolError(f"{server} failed the call: {reason}") from None

    async def _hold_in_either_era(self) -> None:
        # On a stream, a server with an early SDK is wedged by the probe for the new revision.
        # So the old handshake goes first there, and a server that refuses it gets the probe.
        if self._server.transport != "http":
            try:
                return await self._hold("legacy")
            except Exception as error:
                leaf = _leaf(error)
                refused = isinstance(leaf, MCPError) and not isinstance(leaf, ConnectionClosedError)
                if self._client or not refused:
                    raise
        return await self._hold("auto")

    async def _hold(self, mode: str) -> None:
        def offered(offer: Offer) -> None:
            if not self._life.cancel_called:
                self._client = client
                instructions = self._transport.scrub(client.instructions or "")
                self._on_offer(replace(offer, instructions=instructions))

        self._lists = Lists(offered, self._with_prompts, self._server.resources)
        async with Client(
            self._watched(),
            mode=mode,
            client_info=_CLIENT,
            message_handler=self._lists.on_message,
            cache=None,
            # The result goes to a model, which is better served by it than by a schema error.
            validate_tool_results=False,
        ) as client:
            await self._lists.follow(client)

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """The transport, watched so that a server's death is noticed between calls too."""
        send, receive = anyio.create_memory_object_stream[Any](_WAITING_MESSAGES)
        asked_at = deque[float](maxlen=_REQUESTS_A_MINUTE)

        async def relay(incoming: Any) -> None:
            with send:
                try:
                    async for message in incoming:
                        if isinstance(getattr(message, "message", None), types.JSONRPCRequest):
                            now = anyio.current_time()
                            if len(asked_at) == asked_at.maxlen and now - asked_at[0] < 60:
                                continue
                            asked_at.append(now)
                        await send.send(message)
                except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                    return  # our side closed first
                if self._client is not None:
                    self._fail("the connection closed")

        with send, receive:
            async with self._transport.open() as streams, anyio.create_task_group() as tasks:
                tasks.start_soon(relay, streams[0])
                yield receive, streams[1]
                tasks.cancel_scope.cancel()

    def _fail(self, reason: str | Exception) -> None:
        """Reports at once: shutting a server down takes a moment that nobody should wait for."""
        if not self._failed:
            self._failed = True
            self._on_failed(self._explain(reason))
        self.stop()

    def _explain(self, reason: str | Exception) -> str:
        evidence = self._transport.evidence()
        if isinstance(reason, Exception):
            if isinstance(leaf := _leaf(reason), OAuthError):
                reason, evidence = explain(leaf, self._server), ""
            else:
                reason = _cause(reason)
        reason = masked_line(self._transport.scrub(reason), self._server)
        return f"{reason} ({evidence})" if evidence else reason

    def _session_is_gone(self, error: Exception) -> bool:
        # The protocol asks for HTTP 404. Many servers answer 400 and say so in words.
        return isinstance(error, SessionNotFoundError) or (
            isinstance(self._transport, HttpTransport)
            and self._transport.status == 400
            and "session" in str(error).lower()
        )


def _leaf(error: BaseException) -> BaseException:
    return _leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException) -> str:
    match leaf := _leaf(error):
        case ConnectionClosedError():
            return _cause(leaf.__cause__) if leaf.__cause__ else "the connection closed"
        case httpx2.HTTPStatusError():
            return "the server refused the request"
        case httpx2.ConnectError():
            return f"cannot connect: {tls.certificate_failure(leaf) or leaf}"
        case ValidationError():
            return "its answer is not valid MCP"
        case MCPError():
            return leaf.error.message
        case _:
            return str(leaf) or type(leaf).__name__
