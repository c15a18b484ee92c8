"""People, the roles that were granted, and teams."""

from typing import Any, Literal

from fastapi import Request, Response

from greenroom.platform.core.shapes import Page
from greenroom.platform.identity import offboarding, people, roles
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router("admin", "/people")

_ROLES = "/people?show=roles"


@router.get("")
async def show(
    request: Request,
    who: Who,
    pager: Paged,
    show: Literal["people", "roles", "teams"] = "people",
    q: str = "",
) -> Response:
    found: list[Any]
    if show == "people":
        found = await people.list_people(who, people.PeopleFilter(q=q, **pager.window))
    elif show == "roles":
        found = await roles.list_roles(who, Page(**pager.window))
    else:
        found = await roles.list_teams(who, Page(**pager.window))
    provider = who.platform.config.identity_provider
    return page(request, "people.html", rows=pager.of(found), show=show, q=q, provider=provider)


@router.post("")
async def add(who: Who, form: Form) -> Response:
    person = await people.add_person(who, form.read(people.NewPerson))
    return done("/people", f"Added {person.name}.", person.warnings)


@router.post("/link")
async def link(who: Who, form: Form) -> Response:
    name = form.pop("name", "")
    await people.link_person(form.showing(who, "person", name), name, form.read(people.Link))
    return done("/people", f"Saved {name}'s account.")


@router.post("/offboard")
async def offboard(who: Who, form: Form) -> Response:
    name = form.get("name", "")
    question = f"Offboard {name}? Their sign-ins, keys and roles end at once, and do not come back."
    sure = form.showing(who, "person", name).asking(question)
    ended = await offboarding.offboard_person(sure, name)
    return done("/people", ended.summary, ended.warnings)


@router.post("/restore")
async def restore(who: Who, form: Form) -> Response:
    name = form.get("name", "")
    await offboarding.restore_person(form.showing(who, "person", name), name)
    return done("/people", f"{name} can sign in again.")


@router.post("/grant")
async def grant(who: Who, form: Form) -> Response:
    given = await roles.grant_role(who, form.read(roles.Grant))
    return done(_ROLES, given.summary, given.warnings)


@router.post("/revoke")
async def revoke(who: Who, form: Form) -> Response:
    grant = form.read(roles.Grant)
    holder = grant.person or grant.group or ""
    question = f"Revoke {grant.role} from {holder}? Keys lose it too."
    taken = await roles.revoke_role(form.showing(who, "role", holder).asking(question), grant)
    return done(_ROLES, taken.summary, taken.warnings)
