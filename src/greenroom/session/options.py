from dataclasses import dataclass, field
from pathlib import Path

from greenroom.agents.agent import Agent
from greenroom.agents.mcp_server import McpServer
from greenroom.models.model import Effort
from greenroom.policy.modes import Mode


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    """The command line of `greenroom code`, for every front end."""

    root: Path = field(default_factory=Path.cwd)
    agent: str | Agent | None = None
    adhoc: str | None = None  # the JSON of --agents
    model: str | None = None
    effort: Effort | None = None
    mode: Mode | None = None
    allowed_tools: tuple[str, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()  # an editor's, beside those in settings
    no_tools: bool = False
    resume: str | None = None  # an id, the start of one, or "latest"
    trust: bool = False
    sandbox: bool = False
    config_from: str | None = None
    max_cost: float | None = None
    # False lets a run end while its background tasks go on; a report then starts the next run.
    wait_for_tasks: bool = True
