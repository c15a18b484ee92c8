"""The spec editor."""

from dataclasses import asdict

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from greenroom.agents.yaml_text import write_yaml
from greenroom.platform.agents.editing import check_draft, diff_versions, patch_agent, save_draft
from greenroom.platform.agents.views import get_agent
from greenroom.platform.core.shapes import Input, VersionNumber
from greenroom.platform.errors import Invalid
from greenroom.platform.identity.staleness import changes_since
from greenroom.platform.registry.files import list_folders
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done, shown
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import console_router
from greenroom.threads import in_thread

router = console_router(prefix="/agents/{slug}")


class SpecForm(Input):
    text: str = ""
    version: VersionNumber  # the one that the text was written on


@router.get("")
async def show(request: Request, who: Who, slug: str) -> Response:
    agent = await get_agent(who, slug)
    text = await in_thread(write_yaml, agent.spec) if agent.spec else ""
    refs = agent.spec.get("knowledge")
    folders = await list_folders(who, refs) if refs else []
    documents = [document for folder in folders for document in folder.items()]
    return tab(request, "spec.html", agent, text=text, documents=documents)


@router.post("/details")
async def save_details(who: Who, slug: str, form: Form) -> Response:
    details = {name: form.get(name) for name in ("name", "objective", "final_output", "owner")}
    form.over({"team": None})  # Only an admin's form has that field.
    if (team := form.get("team", "")) is not None:
        details["team"] = team.strip()
    agent = await patch_agent(form.showing(who, "details", slug), slug, details)
    return done(f"/agents/{slug}", "Saved the details.", agent.warnings)


@router.post("/spec/check")
async def check(who: Who, slug: str, form: Form) -> Response:
    return JSONResponse(asdict(await check_draft(who, slug, form.read(SpecForm).text)))


@router.post("/spec/review")
async def review(request: Request, who: Who, slug: str, form: Form) -> Response:
    edit = form.read(SpecForm)
    draft = await check_draft(who, slug, edit.text)
    if draft.errors:
        raise Invalid.of(*draft.errors)
    replaced = await changes_since(who, form.seen, "life", slug)
    stale = draft.version != edit.version and not replaced
    theirs = await diff_versions(who, slug, edit.version, draft.version) if stale else None
    meanwhile = {"theirs": theirs, "replaced": replaced}
    return shown(request, "agent/review.html", slug=slug, edit=edit, draft=draft, **meanwhile)


@router.post("/spec")
async def save(who: Who, slug: str, form: Form) -> Response:
    edit = form.read(SpecForm)
    agent = await save_draft(form.showing(who, "spec", slug), slug, edit.text, edit.version)
    return done(f"/agents/{slug}", f"Saved as version {agent.version}.", agent.warnings)
