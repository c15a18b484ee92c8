"""The catalog, and apply files."""

from greenroom.agents.spec.entries import CatalogMcp
from greenroom.agents.spec.tools import InlineSkill, Plugin
from greenroom.platform import catalog, connections
from greenroom.platform.shapes import Deleted, Saved
from greenroom.server.api.routing import Paged, Who, calls, keyed_router

router = keyed_router("catalog")


@router.get("/catalog", **calls(catalog.list_catalog))
async def list_catalog(who: Who, page: Paged) -> catalog.Listing:
    return await catalog.list_catalog(who, page)


@router.post("/catalog/llm", **calls(connections.put_connection))
async def put_connection(who: Who, connection: connections.NewConnection) -> Saved:
    return await connections.put_connection(who, connection)


@router.post("/catalog/skills", **calls(catalog.put_skill))
async def put_skill(who: Who, skill: InlineSkill) -> Saved:
    return await catalog.put_skill(who, skill)


@router.post("/catalog/mcps", **calls(catalog.put_mcp))
async def put_mcp(who: Who, server: CatalogMcp) -> Saved:
    return await catalog.put_mcp(who, server)


@router.post("/catalog/plugins", **calls(catalog.put_plugin))
async def put_plugin(who: Who, plugin: Plugin) -> Saved:
    return await catalog.put_plugin(who, plugin)


@router.delete("/catalog/{kind}/{name:path}", **calls(catalog.delete_entry))
async def delete_entry(who: Who, kind: catalog.Kind, name: str) -> Deleted:
    return await catalog.delete_entry(who, kind, name)
