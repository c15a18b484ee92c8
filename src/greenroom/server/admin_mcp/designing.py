"""The tools that read and edit agents. Their docstrings are what the assistant reads."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.schema import json_schema
from greenroom.platform.agents import editing, views
from greenroom.platform.agents.views import AgentView
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.shapes import Input, Page, VersionNumber
from greenroom.platform.errors import Invalid
from greenroom.platform.registry import catalog
from greenroom.platform.releases import gate
from greenroom.platform.storage.types import MAX_INTEGER
from greenroom.server.admin_mcp.tools import Document, OfAgent, Tools

_RECENT_VERSIONS = 20

tools = Tools()


def _outline(schema: Document, *, without: str = "") -> Document:
    """Lists a schema's top-level fields with their types.

    Some clients send an object as text unless its type is declared.
    """
    outline: Document = {}
    for name, field in schema["properties"].items():
        first = field.get("anyOf", [field])[0]
        entry = {"type": first.get("type", "object"), "description": field.get("description", "")}
        outline[name] = entry | ({"items": {}} if entry["type"] == "array" else {})
    outline.pop(without, None)
    return outline


_ENTRY = _outline(AgentEntry.model_json_schema(), without="name")
_PATCH = {
    name: field | {"type": [field["type"], "null"]}
    for name, field in (_outline(AgentEntry.model_json_schema()) | _outline(json_schema())).items()
    if name not in ("slug", "spec")
}


class Paged(Input):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    offset: Annotated[int, Field(ge=0, le=MAX_INTEGER)] = 0


class NewAgent(Input):
    model_config = ConfigDict(extra="allow")

    name: str
    """For people, such as "Travel policy"."""


class AgentChange(OfAgent):
    expected_version: VersionNumber | None = None
    """The version that you last read. If someone has saved another since, nothing is changed."""

    @property
    def expected(self) -> editing.Expected:
        return {self.expected_version} if self.expected_version else None


class AgentPatch(AgentChange):
    model_config = ConfigDict(extra="allow")

    model: str | None = None
    """Short for llm.model. "" is the connection's own."""
    remove: tuple[str, ...] = ()
    """Top-level keys to delete, for clients that cannot send null."""


class AgentRollback(AgentChange):
    version: VersionNumber
    """The version whose spec to go back to."""


class Versions(OfAgent):
    from_version: VersionNumber | None = None
    """By default, the one before to_version."""
    to_version: VersionNumber | None = None
    """By default, the current one."""


@tools.add("reads")
async def get_spec_schema(actor: Actor, asked: Input) -> Document:
    """Returns the spec's JSON Schema, with every field explained. Read it before you write a spec.

    An agent is one of three kinds: chat (`llm`: a model with instructions, tools and subagents),
    harness (`harness`: a coding CLI in a sandbox) or remote (`remote`: runs elsewhere, over AG-UI).
    """
    return json_schema()


@tools.add("reads")
async def list_catalog(actor: Actor, asked: Paged) -> Document:
    """Lists what a spec can name: `llm_connections` (for llm, harness and judge), `skills`,
    `mcp_servers` (for mcps) and `plugins`. Only an admin can add a connection.
    """
    return (await catalog.list_catalog(actor, Page(**dict(asked)))).model_dump(mode="json")


@tools.add("reads")
async def list_agents(actor: Actor, asked: Paged) -> Document:
    """Lists the agents that this key may see: slug, objective, kind, current version, what stage
    and production run, and the last test run. get_agent has the spec.
    """
    found = await views.list_agents(actor, Page(**dict(asked)))
    long = {"spec", "endpoints"}
    return {"agents": [agent.model_dump(mode="json", exclude=long) for agent in found]}


@tools.add("reads")
async def get_agent(actor: Actor, asked: OfAgent) -> Document:
    """Returns one agent: its current spec, its latest versions, what stage and production run, its
    addresses for each protocol, and `gate`: what still keeps this version out of production.
    """
    shown = _shown(await views.get_agent(actor, asked.slug))
    try:
        review = (await gate.review_current(actor, asked.slug)).model_dump(mode="json")
    except Invalid as error:
        review = {"open": False, "obstacles": [{"message": str(error)}]}
    return shown | {"gate": review}


@tools.add("edits", _ENTRY)
async def register_agent(actor: Actor, asked: NewAgent) -> Document:
    """Creates an agent, as version 1, and returns its slug. Nothing is deployed.

    Give it an objective: other agents and MCP clients decide by that when to call it. Pass the
    spec here, or fill it in with design_agent. With no connection, the agent is the mock.
    """
    return _shown(await editing.create_agent(actor, dict(asked)))


@tools.add("edits", _PATCH)
async def design_agent(actor: Actor, asked: AgentPatch) -> Document:
    """Changes an agent's spec, and saves it as the next version. Nothing deployed changes.

    The arguments beside `slug` are a JSON Merge Patch: objects merge, null deletes, and a list
    replaces the whole list, so send every test when you add one. An invalid spec is not saved, and
    the error names each fault. For example:

    {"slug": "faq", "llm": {"connection": "main"}, "instructions": "Answer from the travel policy.",
     "live_writes": false,
     "tests": [{"name": "hotel", "input": "What is the hotel limit?", "expect_contains": "180"},
               {"name": "honest", "input": "Can I fly first?", "judge": "Invents no rule."}]}

    To change its kind, delete the old section too: {"harness": null, "llm": {"connection": "main"}}
    """
    patch: dict[str, Any] = dict.fromkeys(asked.remove) | (asked.model_extra or {})
    if asked.model is not None and isinstance(llm := patch.get("llm") or {}, dict):
        patch["llm"] = llm | {"model": asked.model or None}
    return _shown(await editing.patch_agent(actor, asked.slug, patch, asked.expected))


@tools.add("reads")
async def diff_agent_versions(actor: Actor, asked: Versions) -> Document:
    """Returns a unified diff of two versions' specs, as YAML. By default, the latest change."""
    diff = await editing.diff_versions(actor, asked.slug, asked.from_version, asked.to_version)
    return diff.model_dump(mode="json")


@tools.add("edits")
async def rollback_agent(actor: Actor, asked: AgentRollback) -> Document:
    """Copies an earlier version's spec into a new version. What is deployed stays as it is.

    To undo a release at once, call promote_to_production with bundle "previous" instead.
    """
    return _shown(await editing.rollback_agent(actor, asked.slug, asked.version, asked.expected))


def _shown(agent: AgentView) -> Document:
    recent = agent.model_copy(update={"versions": agent.versions[-_RECENT_VERSIONS:]})
    return recent.model_dump(mode="json")
