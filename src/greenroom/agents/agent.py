"""The agent: what a definition or a spec describes, and all that a host runs."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from greenroom.agents.mcp_server import McpServer
from greenroom.agents.skill import Skill
from greenroom.agents.tool_lists import implied_tools
from greenroom.models.model import Options
from greenroom.policy.modes import Mode
from greenroom.policy.scope import Scope

if TYPE_CHECKING:  # A plain definition loads without the spec's schema, which is slow to import.
    from greenroom.agents.spec.bundle import Bundle
    from greenroom.agents.spec.schema import Memory
    from greenroom.agents.spec.tools import BuiltinTool, HttpTool


class KnowledgePaths(NamedTuple):
    """An agent's `knowledge`: paths as its file has them or, once they are frozen, references."""

    paths: tuple[str, ...]
    file: str = ""

    def real(self, root: Path) -> list[Path]:
        """Says where each path leads. A file that is not on disk counts as one in `root`."""
        return [Path(os.path.realpath((root / self.file).resolve().parent / p)) for p in self.paths]

    def missing(self, root: Path) -> list[str]:
        """Describes the paths that lead nowhere."""
        found = zip(self.paths, self.real(root), strict=True)
        return [
            f"{path} ({real} does not exist)" for path, real in found if not os.path.exists(real)
        ]


@dataclass(frozen=True, kw_only=True)
class Agent:
    """An agent, whichever way its file is spelt. The host looks up whatever is only a name."""

    name: str
    description: str = ""
    instructions: str = ""
    kind: Literal["chat", "harness", "remote"] = "chat"
    # With one, it gets the built-in tools and the standard prompt. Without, `instructions` is all.
    has_workspace: bool = True

    model: str | None = None  # None inherits
    fallback: tuple[str, ...] = ()
    light_model: str = ""
    options: Options = field(default_factory=Options)
    vision: bool = True
    redact_secrets: bool = False

    tools: "tuple[HttpTool | BuiltinTool | Callable[..., Any], ...]" = ()  # its own
    mcp_servers: tuple[str | McpServer, ...] = ()
    mcp_skipped: tuple[str, ...] = ()  # "name (why)" for each entry that cannot be used
    memory: "Memory | None" = None
    knowledge: KnowledgePaths | None = None
    skills: tuple[str, ...] = ()  # preloaded
    sub_agents: tuple[str, ...] = ()  # each is a tool, `ask_<name>`
    # What came with its file. These hide the host's skills and agents of the same names.
    own_skills: Mapping[str, Skill] = field(default_factory=dict, hash=False)
    own_agents: Mapping[str, "Agent"] = field(default_factory=dict, compare=False, repr=False)

    scope: Scope = field(default_factory=Scope)
    hooks: Any = field(default=None, hash=False)  # as written; only the terminal runs them
    mode: Mode | None = None  # a ceiling; None inherits
    max_turns: int | None = None
    wrap_up: bool = False  # after `max_turns`, it is asked once more, with no tools
    parallel_tools: bool = True
    compact: bool = True
    context_budget: int | None = None

    # These shape a delegated task only.
    timeout_minutes: float | None = None
    isolated: bool = False
    background: bool | None = None
    color: str | None = None

    initial_prompt: str | None = None

    # As written. The spec's schema checks them, when they are run or published.
    tests: tuple[Any, ...] = ()
    judge: Any = None

    path: str | None = None  # the file that it came from
    bundle: "Bundle | None" = field(default=None, compare=False, repr=False)  # or its spec

    @property
    def own_tool_names(self) -> set[str]:
        """The names of the tools that it defines itself, without those of its MCP servers."""
        return {
            *(getattr(tool, "__name__" if callable(tool) else "name", "") for tool in self.tools),
            *implied_tools(
                self.sub_agents, memory=bool(self.memory), knowledge=bool(self.knowledge)
            ),
        }

    def with_tools(self, *functions: Callable[..., Any]) -> Self:
        """Returns the same agent with these typed Python functions among its tools."""
        return replace(self, tools=(*self.tools, *functions))
