"""The one description of an agent, which both file formats resolve to."""

from dataclasses import dataclass, field
from typing import Any

from greenroom.agents.mcp_server import McpServer
from greenroom.models.model import Options
from greenroom.policy.modes import Mode
from greenroom.policy.scope import Scope


@dataclass(frozen=True, kw_only=True)
class Agent:
    name: str
    description: str = ""
    instructions: str = ""
    path: str | None = None  # the file it came from

    model: str | None = None  # None inherits
    options: Options = field(default_factory=Options)

    scope: Scope = field(default_factory=Scope)
    mode: Mode | None = None  # a ceiling; None inherits
    max_turns: int | None = None

    skills: tuple[str, ...] = ()
    mcp_servers: tuple[str | McpServer, ...] = ()  # a name refers to one of the session's
    mcp_skipped: tuple[str, ...] = ()  # "name (why)" for each entry that cannot be used

    # These shape a delegated task only.
    timeout_minutes: float | None = None
    isolated: bool = False
    background: bool | None = None
    color: str | None = None

    initial_prompt: str | None = None

    # As written. The spec's schema checks them, when they are run or published.
    tests: tuple[Any, ...] = ()
    judge: Any = None
