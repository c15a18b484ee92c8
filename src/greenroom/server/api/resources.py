"""What the platform keeps beside its agents, and its records of what happened."""

from typing import Annotated, Any

from fastapi import Path, Query

from greenroom.agents.spec.kinds import Env
from greenroom.platform.agents import sets
from greenroom.platform.core import settings
from greenroom.platform.core.shapes import Deleted
from greenroom.platform.identity import audit
from greenroom.platform.registry import apply, catalog, connections, files, vault
from greenroom.platform.releases import test_runs
from greenroom.platform.runs import erasure, memory, run_search, usage
from greenroom.platform.spending import budgets, rate_limits
from greenroom.platform.storage.types import MAX_INTEGER
from greenroom.server.api.routing import KeyedRouter, Who, calls, needs

catalog_api = KeyedRouter("catalog")
catalog_api.expose("GET /catalog", catalog.list_catalog)
catalog_api.expose("POST /catalog/llm", connections.put_connection)
catalog_api.expose("POST /catalog/skills", catalog.put_skill)
catalog_api.expose("POST /catalog/mcps", catalog.put_mcp)
catalog_api.expose("POST /catalog/plugins", catalog.put_plugin)
catalog_api.expose("DELETE /catalog/{kind}/{name:path}", catalog.delete_entry)
catalog_api.expose("POST /apply", sets.apply_file)


@catalog_api.get("/export", **calls(apply.export))
async def export(
    who: Who, agent: Annotated[list[str] | None, Query(max_length=1000)] = None
) -> dict[str, Any]:
    return await apply.export(who, agent or [])


files_api = KeyedRouter("files")
files_api.expose("POST /files/missing", files.find_missing)
files_api.expose("POST /files", files.upload)
files_api.expose("POST /files/download", files.download)

admin_api = KeyedRouter("admin")
admin_api.expose("PUT /secrets", vault.put_secret)
admin_api.expose("GET /secrets", vault.list_secrets)
admin_api.expose("DELETE /secrets/{name}", vault.delete_secret)
admin_api.expose("GET /settings", settings.get_settings)
admin_api.expose("PUT /settings", settings.put_settings)
admin_api.expose("PUT /agents/{slug}/text", settings.put_kept_text)

budgets_api = KeyedRouter("budgets")
budgets_api.expose("GET /budgets", budgets.list_budgets)
budgets_api.expose("DELETE /budgets/{id}", budgets.delete_budget)
budgets_api.expose("GET /rate-limits", rate_limits.list_rate_limits)
budgets_api.expose("POST /rate-limits", rate_limits.set_rate_limit)
budgets_api.expose("DELETE /rate-limits/{id}", rate_limits.delete_rate_limit)


@budgets_api.post("/budgets", **needs("admin", budgets.set_budget.__doc__))
async def set_budget(who: Who, new: budgets.NewBudget) -> budgets.Budget:
    return await budgets.set_budget(who, new)


governance_api = KeyedRouter("governance")
governance_api.expose("GET /governance", settings.get_governance)
governance_api.expose("PUT /governance", settings.put_governance)
governance_api.expose("POST /erasures", erasure.erase_user)
governance_api.expose("GET /memory", memory.list_notes)


@governance_api.delete("/memory", **calls(memory.clear_notes))
async def clear_notes(
    who: Who,
    env: Env,
    space: Annotated[memory.Space | None, Query()] = None,
    user: str | None = None,
) -> memory.Cleared:
    return await memory.clear_notes(who, space, env, user)


@governance_api.delete("/memory/{id}", **calls(memory.delete_note))
async def delete_note(who: Who, id: Annotated[int, Path(ge=1, le=MAX_INTEGER)]) -> Deleted:
    return await memory.delete_note(who, id)


records_api = KeyedRouter("records")
records_api.expose("GET /overview", usage.overview)
records_api.expose("GET /usage", usage.usage, name="get_usage")
records_api.expose("GET /runs", run_search.list_runs)
records_api.expose("GET /runs/{id}", run_search.get_run)
records_api.expose("GET /tests", test_runs.list_test_runs)
records_api.expose("GET /tests/{id}/cases", test_runs.list_test_cases)
records_api.expose("GET /audit", audit.list_audit)

ROUTERS = (catalog_api, files_api, admin_api, budgets_api, governance_api, records_api)
