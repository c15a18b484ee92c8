"""Reads a server's lists of tools, prompts and resources, and again whenever one changes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio
from mcp import Client, types
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.exceptions import MCPError

from greenroom.tools.mcp.tool import ListedPrompt, ListedTool, Offer
from greenroom.tools.tool import ToolError

_MAX_PAGES, _MAX_ITEMS, _MAX_BYTES = 200, 5_000, 8 * 2**20  # of one list
_PATIENCE_S = 2.0  # with what an agent can start without
_LAG_S = 0.05  # of the word of a change, behind the result of the call that made it
_READ_LIMIT_S = 60.0
_LONGEST_PAUSE_S = 300.0
_CHANGES: dict[type, str] = {
    types.ToolListChangedNotification: "tools",
    types.PromptListChangedNotification: "prompts",
    types.ResourceListChangedNotification: "resources",
}


class Lists:
    """Calls `on_offer` when the lists are first known, and after each change."""

    def __init__(
        self, on_offer: Callable[[Offer], None], with_prompts: bool, with_resources: bool
    ) -> None:
        self._on_offer = on_offer
        self._offer = Offer()
        self._announced = False
        self._streams_tool_changes = False
        wanted = {"tools": True, "prompts": with_prompts, "resources": with_resources}
        self._lists = {name: _List() for name in wanted if wanted[name]}

    async def on_message(self, message: object) -> None:
        """Takes the server's notifications, on either revision of the protocol."""
        if changed := self._lists.get(_CHANGES.get(type(message), "")):
            changed.expire()

    async def after_call(self, name: str) -> None:
        """Waits a moment for word that the call changed the tools, where that comes separately."""
        tools = self._lists["tools"]
        writes = (tool.name == name and not tool.read_only for tool in self._offer.tools)
        if self._streams_tool_changes and tools.read.is_set() and any(writes):
            with anyio.move_on_after(_LAG_S):
                await tools.expired.wait()

    async def up_to_date(self) -> None:
        """Waits a little for the tools, if the server says that they changed."""
        await self._lists["tools"].wait()

    async def follow(self, client: Client) -> None:
        """Runs until it is cancelled. Raises if the tools cannot be listed at the start."""
        capabilities = client.server_capabilities
        declared = {name: each for name in self._lists if (each := getattr(capabilities, name))}
        async with anyio.create_task_group() as tasks:
            if changing := [name for name in declared if declared[name].list_changed]:
                listening = anyio.Event()  # before the first reading, so that no change is missed
                tasks.start_soon(self._listen, client, changing, listening)
                with anyio.move_on_after(_PATIENCE_S):
                    await listening.wait()
                listening.set()
            others = [name for name in declared if name != "tools"]
            for name in others:
                self._lists[name].expire()
                tasks.start_soon(self._keep, client, name)
            tools = await _tools(client)
            self._offer = replace(self._offer, tools=tools)
            with anyio.move_on_after(_PATIENCE_S):
                for name in others:
                    await self._lists[name].wait()
            self._announced = True
            self._on_offer(self._offer)
            await self._keep(client, "tools")

    async def _keep(self, client: Client, name: str) -> None:
        kept = self._lists[name]
        while True:
            await kept.expired.wait()
            read, before = kept.begin(), getattr(self._offer, name)
            with suppress(Exception), anyio.move_on_after(_READ_LIMIT_S):  # The old list stays.
                listed: Any = await _READERS[name](client)
                self._offer = replace(self._offer, **{name: listed})
                if self._announced:
                    self._on_offer(self._offer)
            read.set()
            if kept.expired.is_set() and getattr(self._offer, name) == before:
                kept.read.set()  # It may announce a change at every reading, so nobody waits.
                await anyio.sleep(_PATIENCE_S)

    async def _listen(self, client: Client, names: list[str], listening: anyio.Event) -> None:
        """Listens for changes to the server's lists.

        From revision 2026-07-28 on, changes come only on a stream that the client opens.
        """
        wanted: dict[str, Any] = {f"{name}_list_changed": True for name in names}
        pause_s = 1.0
        while True:
            began = anyio.current_time()
            try:
                async with client.listen(**wanted) as changes:
                    self._streams_tool_changes = bool(changes.honored.tools_list_changed)
                    if listening.is_set():  # The lists were read while nobody listened.
                        for name in names:
                            self._lists[name].expire()
                    listening.set()
                    async for _ in changes:
                        pass  # `on_message` gets each too.
            except ListenNotSupportedError:
                return
            except Exception:  # It was refused or lost, and calls still work.
                pass
            finally:
                self._streams_tool_changes = False
                listening.set()
            lasted = anyio.current_time() - began > pause_s
            pause_s = 1.0 if lasted else min(pause_s * 2, _LONGEST_PAUSE_S)
            await anyio.sleep(pause_s)


class _List:
    """Whether one list has to be read again, and the end of the reading that will do it."""

    def __init__(self) -> None:
        self.expired, self.read = anyio.Event(), anyio.Event()
        self.read.set()

    def expire(self) -> None:
        if not self.expired.is_set():
            self.expired.set()
            self.read = anyio.Event()

    def begin(self) -> anyio.Event:
        self.expired = anyio.Event()
        return self.read

    async def wait(self) -> None:
        if not (read := self.read).is_set():
            with anyio.move_on_after(_PATIENCE_S):
                await read.wait()
            read.set()  # Nobody waits twice for a slow server.


async def resource_page(
    client: Client, cursor: str | None = None
) -> tuple[list[types.Resource], list[types.ResourceTemplate], str | None]:
    """Returns one page of resources and the next one's cursor. The first has the templates too."""
    page, templates = await client.list_resources(cursor=cursor), []
    if cursor is None:
        with suppress(MCPError):  # Many servers lack the method.
            templates = (await client.list_resource_templates()).resource_templates
    return page.resources, templates, page.next_cursor


async def _tools(client: Client) -> tuple[ListedTool, ...]:
    try:
        tools: list[types.Tool] = await _all_pages(client.list_tools, "tools")
    except MCPError:
        if client.server_capabilities.tools is None:
            return ()  # it has only prompts or resources
        raise
    return tuple(
        ListedTool(
            tool.name,
            tool.description or tool.title or "",
            tool.input_schema,
            read_only=bool(tool.annotations and tool.annotations.read_only_hint),
        )
        for tool in tools
    )


async def _prompts(client: Client) -> tuple[ListedPrompt, ...]:
    prompts: list[types.Prompt] = await _all_pages(client.list_prompts, "prompts")
    return tuple(
        ListedPrompt(
            prompt.name,
            prompt.description or prompt.title or "",
            {each.name: bool(each.required) for each in prompt.arguments or ()},
        )
        for prompt in prompts
    )


async def _resources(client: Client) -> tuple[str, ...]:
    resources, templates, _ = await resource_page(client)
    return (*(each.uri for each in resources), *(each.uri_template for each in templates))


async def _all_pages(fetch: Callable[..., Awaitable[Any]], name: str) -> list[Any]:
    items, size, cursor = [], 0, None
    for _ in range(_MAX_PAGES):
        page = await fetch(cursor=cursor)
        items += getattr(page, name)
        size += len(page.model_dump_json(exclude_none=True))
        if len(items) > _MAX_ITEMS or size > _MAX_BYTES:
            raise ToolError(f"it lists more than {_MAX_ITEMS:,} {name}, or {_MAX_BYTES >> 20} MiB")
        if not (cursor := page.next_cursor):
            return items
    raise ToolError(f"its list of {name} has more than {_MAX_PAGES} pages")


_READERS = {"tools": _tools, "prompts": _prompts, "resources": _resources}
