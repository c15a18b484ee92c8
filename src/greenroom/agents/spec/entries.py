"""Describes what an apply file and the catalog hold, and how agents name each other."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from greenroom.agents.spec.fields import Name, PartFaults, Section, Slug, Url
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import InlineMcp, InlineSkill
from greenroom.text import slugify


class CatalogMcp(InlineMcp):
    """An MCP server that the admin registered."""

    url: Url
    """Its address, which may be private."""
    description: str = ""
    """What it is for."""


class AgentEntry(Section):
    """An agent, with its spec."""

    name: Name
    """A name to display."""
    slug: Slug = ""
    """Names it in addresses and commands. Without it, one is made from the name."""
    objective: str = ""
    """What it does. An agent that delegates to it reads this."""
    final_output: str = ""
    """What its answer looks like."""
    owner: Annotated[str, Field(max_length=200)] = ""
    """Who looks after it."""
    team: Annotated[str, Field(max_length=200)] = ""
    """Its team. A new agent goes to its author's only team, and only an admin moves one."""
    visibility: Annotated[str, Field(max_length=40)] = ""
    """A label, for information only. Keys decide who may call the agent."""
    spec: Spec = Field(default_factory=Spec)
    """The agent itself."""

    @model_validator(mode="before")
    @classmethod
    def _slug_from_name(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        rest = {key: value for key, value in raw.items() if key != "slug"}
        return rest | {"slug": slug} if (slug := slug_of(raw)) else rest

    @model_validator(mode="after")
    def _has_a_slug(self) -> Self:
        if not self.slug:
            raise PartFaults([("slug", "is required when the name has no Latin letter or digit.")])
        return self


PROFILE = [name for name in AgentEntry.model_fields if name not in ("slug", "spec")]


def slug_of(raw_entry: dict[str, Any]) -> Any:
    """Gives the slug of an entry that is not yet checked: its own, or one made from its name."""
    return raw_entry.get("slug") or slugify(str(raw_entry.get("name") or ""))


class ApplyFile(Section):
    """Agents, and the catalog entries that they use."""

    skills: list[InlineSkill] = Field(default_factory=list)
    """Skills for the catalog."""
    mcp_servers: list[CatalogMcp] = Field(default_factory=list)
    """MCP servers for the catalog."""
    agents: list[AgentEntry] = Field(default_factory=list)
    """The agents, in any order."""


class Template(Section):
    """An apply file with a description of itself."""

    id: str = ""
    """Names the template."""
    title: str = ""
    """A name to display."""
    description: str = ""
    """What it sets up."""
    tags: list[str] = Field(default_factory=list)
    """Keywords for finding the template."""
    needs: str | list[str] = ""
    """What must be in place first."""
    content: ApplyFile = Field(alias="document")
    """What is applied."""


def find_cycle(sub_agents: Mapping[str, Iterable[str]]) -> list[str] | None:
    """Finds slugs that each list the next as a subagent, with the first repeated at the end."""
    try:
        TopologicalSorter(sub_agents).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


def cycle_message(cycle: list[str]) -> str:
    """Words the problem of a cycle, without the middle of a long one."""
    shown = cycle if len(cycle) <= 12 else [*cycle[:8], "…", *cycle[-2:]]
    return f"subagents must not form a cycle: {' → '.join(shown)}. Remove one link."
