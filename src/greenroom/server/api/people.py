"""People, their roles and their credentials."""

from typing import Annotated

from fastapi import APIRouter, Header, Request

from greenroom.platform.core.shapes import View
from greenroom.platform.identity import key_management, keys, offboarding, people, roles, sign_ins
from greenroom.server.api.routing import KeyedRouter, Who, calls, needs
from greenroom.server.auth import checked, token_of

people_api = KeyedRouter("people")
people_api.expose("GET /people", people.list_people)
people_api.expose("POST /people", people.add_person)
people_api.expose("GET /people/{name}", people.get_person)
people_api.expose("PUT /people/{name}/account", people.link_person)
people_api.expose("POST /people/{name}/offboard", offboarding.offboard_person)
people_api.expose("POST /people/{name}/restore", offboarding.restore_person)
people_api.expose("GET /teams", roles.list_teams)
people_api.expose("GET /roles", roles.list_roles)
people_api.expose("POST /roles", roles.grant_role)
people_api.expose("POST /roles/revoke", roles.revoke_role)

credentials_api = KeyedRouter("credentials")
credentials_api.expose("GET /keys", key_management.list_keys)
credentials_api.expose("DELETE /keys/{id:path}", key_management.delete_key)


@credentials_api.post("/keys", **calls(key_management.create_key))
async def create_key(
    who: Who,
    new: key_management.NewKey,
    if_none_match: Annotated[str, Header(description="`*` refuses a name that is taken.")] = "",
) -> key_management.CreatedKey:
    return await key_management.create_key(who, new, only_new_name=if_none_match.strip() == "*")


@credentials_api.get("/me", **needs("any"))
async def me(who: Who) -> keys.Identity:
    """Describes the key or the login that made this request."""
    return keys.identity(who)


@credentials_api.post("/logout", **calls(sign_ins.end_login))
async def logout(request: Request, who: Who) -> sign_ins.SignedOut:
    return await sign_ins.end_login(who, token_of(request.headers))


open_api = APIRouter(tags=["open"])


class WaysIn(View):
    identity_provider: bool


@open_api.get("/login")
async def ways_in(request: Request) -> WaysIn:
    """Says whether people sign in here through an identity provider."""
    return WaysIn(identity_provider=bool(request.app.state.platform.config.identity_provider))


@open_api.post("/login", description=sign_ins.start_login.__doc__)
async def login(request: Request, given: sign_ins.LoginCode) -> sign_ins.Login:
    platform = request.app.state.platform
    return await checked(request, given.bound, lambda: sign_ins.start_login(platform, given))


ROUTERS = (people_api, credentials_api, open_api)
