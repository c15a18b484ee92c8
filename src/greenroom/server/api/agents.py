"""Agents: their versions, their deploys, and a chat with one."""

import re
from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response

from greenroom.platform.agents import editing, removal, views
from greenroom.platform.agents.views import AgentView
from greenroom.platform.core.shapes import Deleted, Input, VersionNumber
from greenroom.platform.identity.user_tokens import NewToken, UserToken, mint_token
from greenroom.platform.releases import deployments, gate
from greenroom.platform.releases.canary_report import CanaryReport
from greenroom.platform.releases.canary_watch import read_canary
from greenroom.platform.releases.live_writes import list_live_writes
from greenroom.platform.releases.shipping import release
from greenroom.platform.runs.calls import Chat, ChatReply, chat
from greenroom.platform.runs.quality import Quality, QualityFilter, get_quality
from greenroom.server.api.routing import Document, KeyedRouter, Who, calls, needs
from greenroom.server.disconnects import for_client

router = KeyedRouter("agents")
router.expose("GET /agents", views.list_agents)
router.expose("GET /agents/{slug}/gate", gate.review_current, name="review_gate")
router.expose("GET /agents/{slug}/live-writes", list_live_writes)
router.expose("POST /agents/{slug}/stop", deployments.stop)
router.expose("GET /agents/{slug}/releases", deployments.list_releases)
router.expose("POST /removals", removal.delete_agents)
router.expose("GET /deployments", deployments.list_deployments)


async def _expected(if_match: Annotated[str, Header()] = "*") -> editing.Expected:
    """Reads the versions that `If-Match` accepts. An agent's ETag is its version."""
    tags = (re.fullmatch(r'(?:W/)?"?([0-9]{1,10})"?', tag.strip()) for tag in if_match.split(","))
    return None if if_match == "*" else {int(tag[1]) for tag in tags if tag}


Expected = Annotated[editing.Expected, Depends(_expected)]
AnyVersion = Annotated[int | None, Query(ge=1)]


class Rollback(Input):
    version: VersionNumber


def _tagged(response: Response, agent: AgentView) -> AgentView:
    response.headers["ETag"] = f'"{agent.version}"'
    return agent


@router.post("/agents", **calls(editing.create_agent))
async def create_agent(who: Who, entry: Document, response: Response) -> AgentView:
    return _tagged(response, await editing.create_agent(who, entry))


@router.get("/agents/{slug}", **calls(views.get_agent))
async def get_agent(who: Who, slug: str, response: Response) -> AgentView:
    return _tagged(response, await views.get_agent(who, slug))


@router.patch("/agents/{slug}", **calls(editing.patch_agent))
async def patch_agent(
    who: Who, slug: str, patch: Document, expected: Expected, response: Response
) -> AgentView:
    return _tagged(response, await editing.patch_agent(who, slug, patch, expected))


@router.delete("/agents/{slug}", **calls(removal.delete_agent))
async def delete_agent(who: Who, slug: str, expected: Expected) -> Deleted:
    return await removal.delete_agent(who, slug, expected)


@router.put("/agents/{slug}/spec", **calls(editing.replace_spec))
async def replace_spec(
    who: Who, slug: str, spec: Document, expected: Expected, response: Response
) -> AgentView:
    return _tagged(response, await editing.replace_spec(who, slug, spec, expected))


@router.post("/agents/{slug}/rollback", **calls(editing.rollback_agent))
async def rollback_agent(
    who: Who, slug: str, to: Rollback, expected: Expected, response: Response
) -> AgentView:
    return _tagged(response, await editing.rollback_agent(who, slug, to.version, expected))


@router.get("/agents/{slug}/diff", **calls(editing.diff_versions))
async def diff_versions(
    who: Who, slug: str, from_version: AnyVersion = None, to_version: AnyVersion = None
) -> editing.Diff:
    return await editing.diff_versions(who, slug, from_version, to_version)


@router.post("/agents/{slug}/deploy", **needs("user", release.__doc__))
async def deploy(
    who: Who, slug: str, target: deployments.Target, request: Request
) -> deployments.Deployed:
    return await for_client(request, release(who, slug, target))


@router.get("/agents/{slug}/canary", **needs("view", read_canary.__doc__))
async def get_canary(who: Who, slug: str) -> CanaryReport:
    return await read_canary(who, slug)


@router.get("/agents/{slug}/quality", name="get_quality", **calls(get_quality))
async def quality(who: Who, slug: str, wanted: Annotated[QualityFilter, Query()]) -> Quality:
    return await get_quality(who, slug, wanted)


@router.post("/agents/{slug}/tokens", **needs("invoke", mint_token.__doc__))
async def mint_user_token(who: Who, slug: str, new: NewToken) -> UserToken:
    return await mint_token(who, slug, new)


@router.post("/agents/{slug}/chat", **needs("user", chat.__doc__))
async def chat_with_agent(who: Who, slug: str, asked: Chat, request: Request) -> ChatReply:
    return await for_client(request, chat(who, slug, asked))
