"""The three kinds of agent: what does the thinking in each."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from greenroom.agents.spec.fields import NUMERIC, Name, Section
from greenroom.agents.spec.tools import Address, SpecEndpoint

Env = Literal["stage", "prod"]
ENVS: tuple[Env, ...] = ("stage", "prod")
HarnessId = Literal["claude-code", "codex", "hermes", "deepseek-harness"]

MAX_STEPS = 40
MAX_TURNS = 500

_Label = Annotated[str, Field(max_length=200)]
_Temperature = Annotated[float, Field(ge=0, le=2), NUMERIC]
_Price = Annotated[float, Field(ge=0, le=1_000_000), NUMERIC]


class ModelOverride(Section):
    """What differs in one environment."""

    connection: _Label | None = None
    """Replaces the connection. An empty text selects the mock."""
    model: _Label | None = None
    """Replaces the model. An empty text selects the connection's default."""


class LlmOverride(ModelOverride):
    """What differs in one environment."""

    temperature: _Temperature | None = None
    """Replaces the temperature."""


class FallbackModel(Section):
    """A model that takes over when those before it are down, rate-limited or out of quota."""

    connection: Name
    """The name of a connection in the catalog."""
    model: _Label = ""
    """Without it, the connection's default model is used."""


class _OnAConnection(Section):
    connection: _Label = ""
    """The name of a connection in the catalog. Without it, the agent runs on the mock."""
    model: _Label = ""
    """Without it, the connection's default model is used."""

    def at(self, env: Env) -> Self:
        """Returns a copy with that environment's overrides in place."""
        override: ModelOverride | None = getattr(self, env)
        return self.model_copy(update=override.document()) if override else self


class Llm(_OnAConnection):
    """A chat agent, which runs on Greenroom's own loop."""

    fallback: list[FallbackModel] = Field(default_factory=list, max_length=5)
    """Models that take over, in this order. Each must pass the tests by itself."""
    temperature: _Temperature | None = None
    """Without it, no temperature is sent."""
    max_steps: Annotated[int, Field(ge=1, le=MAX_STEPS), NUMERIC] = 6
    """Rounds of tool calls for one message. One last call, without tools, then wraps up."""
    vision: bool = True
    """When false, attached images go only to an MCP tool `ingest_file`, and not to the model."""
    client_tools: bool = True
    """When false, the tools that a client sends are ignored. With `sandbox` that is the default."""
    redact_secrets: bool = False
    """Masks keys, tokens and passwords in messages and tool results before the model reads them."""
    stage: LlmOverride | None = None
    """Overrides for stage."""
    prod: LlmOverride | None = None
    """Overrides for production."""


class Harness(_OnAConnection):
    """A harness agent: a coding CLI that runs in a sandbox. Its connection's protocol must fit."""

    id: HarnessId
    """The CLI."""
    stage: ModelOverride | None = None
    """Overrides for stage."""
    prod: ModelOverride | None = None
    """Overrides for production."""


class Prices(Section):
    """US dollars for a million of the tokens that a remote agent reports."""

    input_per_mtok: _Price = 0
    """For input tokens."""
    output_per_mtok: _Price = 0
    """For output tokens."""


class Remote(SpecEndpoint):
    """A remote agent, which runs elsewhere and speaks AG-UI."""

    timeout_s: Annotated[int, Field(ge=5, le=900), NUMERIC] = 120
    """The time limit of one run."""
    # A script that loaded `dlp: off` with a YAML 1.1 library sends false.
    dlp: Annotated[
        Literal["company", "off"], BeforeValidator(lambda dlp: "off" if dlp is False else dlp)
    ] = "company"
    """With `company`, the agent gets masks such as `[CPF_…]`. With `off`, the real values."""
    prices: Prices | None = None
    """Turns the usage that it reports into a cost."""
    prod: Address | None = None
    """Another address or other headers, for production."""
