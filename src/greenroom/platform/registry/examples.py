"""The examples that come with Greenroom, and adding one to a server."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from greenroom.agents.published import Publishing
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.agents.spec_files import load_files
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.errors import Conflict, NotFound
from greenroom.platform.registry.apply import Applied, apply
from greenroom.platform.registry.entries import load_entries
from greenroom.platform.registry.files import Contents, upload
from greenroom.platform.registry.membership import assign_teams
from greenroom.platform.registry.team_limits import may_use
from greenroom.platform.storage.tables import agents

# A wheel has them inside the package, and a checkout at its root.
_IN_PACKAGE = Path(__file__).parents[2] / "examples"
FOLDER = _IN_PACKAGE if _IN_PACKAGE.is_dir() else Path(__file__).parents[4] / "examples"

_TITLES = {
    "policy-qa.yaml": "Policy Q&A",
    "code-fixer.yaml": "Code fixer",
    "team.yaml": "Lead and subagents",
    "remote-agent.yaml": "Remote agent",
    "reviewer.md": "Markdown reviewer",
    "support/support.md": "Support with documents",
}


@dataclass(frozen=True)
class Example:
    file: str
    title: str
    agents: list[AgentEntry]  # the one that people call comes first
    files: Mapping[str, bytes]  # what their paths led to, by reference


@cache
def examples() -> dict[str, Example]:
    return {file: _load(file, title) for file, title in _TITLES.items()}


def _load(file: str, title: str) -> Example:
    # A project around an installed copy ignores its whole environment, and so has no say here.
    files = LocalFiles(project=(FOLDER / file).resolve().parent)
    loaded = load_files([FOLDER / file], Publishing(model="main"), files)
    return Example(file, title, loaded.content.agents, files.contents)


@changes("user")
def add_example(tx: Tx, file: str, team: str = "") -> Applied:
    """Adds an example, on the default connection. It never replaces an agent that is there."""
    if (example := examples().get(file)) is None:
        raise NotFound("There is no such example.")
    slugs = [agent.slug for agent in example.agents]
    placed = [agent.model_copy(update={"team": team}) for agent in example.agents]
    team = assign_teams(tx, placed if team else example.agents)[slugs[0]]
    if taken := tx.db.scalar(sa.select(agents.c.slug).where(agents.c.slug.in_(slugs))):
        raise Conflict(f"The agent '{taken}' already exists. Delete it to add this example again.")
    if encoded := {ref: base64.b64encode(data).decode() for ref, data in example.files.items()}:
        upload.within(tx, Contents(files=encoded))
    connection, where = default_connection(tx, team), {"team": team} if team else {}
    return apply.within(tx, {"agents": [_on(connection, each) | where for each in example.agents]})


@reads("user")
def connections_for(tx: Tx, team: str) -> dict[str, str]:
    """Returns the connections that a team's new agent may use, each with its default model."""
    entries = load_entries(tx.db, "llm", None).items()
    return {name: e["model_name"] for name, e in entries if may_use(e.get("teams", ()), team)}


def default_connection(tx: Tx, team: str) -> str:
    """Returns `main`, or else the first with a default model, or else "" for the mock."""
    usable = [name for name, model in connections_for.within(tx, team).items() if model]
    return "main" if "main" in usable else next(iter(usable), "")


def _on(connection: str, agent: AgentEntry) -> dict[str, Any]:
    document = agent.document()
    if llm := document["spec"].get("llm"):
        llm["connection"] = connection
    return document
