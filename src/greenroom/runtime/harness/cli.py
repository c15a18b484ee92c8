"""What Greenroom has to know of a coding CLI. Each file in `clis/` fills this in for one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from greenroom.agents.spec.kinds import HarnessId
from greenroom.models.calls import parse_arguments
from greenroom.models.connection import WireName
from greenroom.models.model import Effort

# As a job sees them.
INSTALLED = Path("/opt/harness")  # has a folder for each CLI, named by its id
PORT = 48080
PROXY = f"http://127.0.0.1:{PORT}"
MCP_URL = f"{PROXY}/mcp"
MCP_NAME = "agent"


@dataclass(frozen=True, kw_only=True)
class CliOptions:
    """What one job tells its CLI. None leaves a setting to the CLI."""

    folder: Path  # for its own files, as several CLIs may work in one sandbox
    model: str
    token: str = field(repr=False)
    instructions: str  # skills included
    has_tools: bool  # whether `MCP_URL` has any
    effort: str | None  # in the CLI's own words
    max_output_tokens: int | None
    max_turns: int | None
    prompt_cache: bool
    context_window: int | None
    retries: int
    reads_project: bool = True  # its instructions, settings, hooks, skills and definitions

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}


@dataclass(frozen=True)
class Launch:
    """The task arrives on standard input."""

    arguments: list[str]
    env: Mapping[str, str]
    files: Mapping[str, str]  # by absolute path
    cwd: Path | None = None  # by default the workspace


@dataclass(frozen=True)
class CliResult:
    status: Literal["done", "limit", "error"]
    text: str  # the answer, or what went wrong


@dataclass(frozen=True, kw_only=True)
class Cli:
    id: HarnessId
    registry: Literal["npm", "pypi"]
    package: str
    version: str
    program: str  # shell words that start it
    python: str = "python3"  # a shell word for the Python that its wheels must fit

    wire: WireName
    # A provider's address for another wire, and the one that it has for this.
    addresses: Mapping[str, str] = field(default_factory=dict)

    launch: Callable[[CliOptions], Launch]
    verdict: Callable[[str], CliResult | None]  # from its standard output; None if it gave none

    lacks: tuple[str, ...] = ()  # keys of `execution` that it has no setting for
    nearest_effort: Mapping[Effort, str] = field(default_factory=dict)  # for levels that it lacks
    # The level that it sends a model when it is told one, or None if it sends none.
    sent_effort: Callable[[str, str], str | None] = lambda model, effort: effort
    respelt: Mapping[str, str] = field(default_factory=dict)  # what instructions cannot hold


def json_lines(output: str) -> Iterator[dict[str, Any]]:
    return filter(None, map(parse_arguments, output.split("\n")))


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
