"""What a spec gives its agent: tools, MCP servers and skills."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from greenroom.agents.spec.fields import (
    SECRET_PREFIX,
    Filled,
    Headers,
    Name,
    Parameters,
    PartFaults,
    SecretReference,
    Section,
    StubResult,
    ToolName,
    Url,
    matching,
    secret_name,
    word,
)
from greenroom.agents.spec.paths import Content
from greenroom.policy.end_users import CALLER_USER

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
OAuthScope = Annotated[str, matching(r"[!#-\[\]-~]{1,200}", "one scope, with no space or quote")]


class Address(Section):
    """Where to go in one environment."""

    url: Url | None = None
    """Replaces the address."""
    headers: Headers = Field(default_factory=dict)
    """Each replaces the header of the same name."""

    def over(self, url: str, headers: dict[str, str]) -> dict[str, Any]:
        replaced = {name.lower() for name in self.headers}
        kept = {name: value for name, value in headers.items() if name.lower() not in replaced}
        return {"url": self.url or url, "headers": kept | self.headers}


class SpecEndpoint(Section):
    """An address and its headers, as an HTTP tool, an MCP server and a remote agent have."""

    url: Url
    """Must be a public address, unless the server is started with `--allow-host` for it."""
    headers: Headers = Field(default_factory=dict)
    """Use `secret://name` where the name has auth, token, key, secret, cookie or password."""
    stage: Address | None = None
    """Another address or other headers, for stage and for tests."""

    def at(self, env: str) -> Self:
        """Returns a copy with that environment's address and headers in place."""
        address: Address | None = getattr(self, env, None)
        return self.model_copy(update=address.over(self.url, self.headers)) if address else self

    def secrets(self) -> list[tuple[str, str]]:
        """Returns the name of each of its secrets, with an address that it goes to."""
        return [(name, self.url) for name in filter(None, map(secret_name, self.headers.values()))]


class BuiltinTool(Section):
    """A tool that comes with Greenroom."""

    type: Literal["builtin"]
    """Marks a built-in tool."""
    name: Literal["calculator", "current_time", "platform_dashboard"]
    """Only an admin may stage or deploy an agent that has `platform_dashboard`."""
    description: str = ""
    """Replaces the description that the model reads."""
    stub: StubResult = None
    """The tool's result in tests, unless a case has its own stub for the tool."""


class HttpTool(SpecEndpoint):
    """One HTTP request. `{argument}` in the address's path is replaced by that argument.

    `{caller.user}` in the address or in a header is the end user, which the model cannot set.
    """

    type: Literal["http"] = "http"
    """A tool with no type is an HTTP tool."""
    name: ToolName
    """What the model calls it."""
    description: str = ""
    """Tells the model when to use it."""
    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
        BeforeValidator(lambda method: method.upper() if isinstance(method, str) else method),
    ] = "GET"
    """GET sends the arguments as the query, and the others as a JSON body."""
    parameters: Parameters = Field(default={"type": "object", "properties": {}})
    """The JSON Schema of the arguments."""
    stub: StubResult = None
    """The tool's result in tests, unless a case has its own stub for the tool."""

    @property
    def needs_user(self) -> bool:
        return any(f"{{{CALLER_USER}}}" in text for text in (self.url, *self.headers.values()))

    @model_validator(mode="after")
    def _arguments_are_declared(self) -> Self:
        declared = {*self.parameters.get("properties", {}), CALLER_USER}
        for key, url in (("url", self.url), ("stage", self.at("stage").url)):
            if unknown := [name for name in PLACEHOLDER.findall(url) if name not in declared]:
                raise PartFaults([(key, f"{{{unknown[0]}}} is not in `parameters.properties`.")])
        return self


def _tool_type(tool: Any) -> str | None:
    kind = tool.get("type") if isinstance(tool, dict) else getattr(tool, "type", None)
    return "<http>" if kind is None else f"<{kind}>"


ToolEntry = Annotated[
    Annotated[BuiltinTool, Tag("<builtin>")] | Annotated[HttpTool, Tag("<http>")],
    Discriminator(
        _tool_type,
        custom_error_type="tool_type",
        custom_error_message="`type` must be 'builtin' or 'http'.",
    ),
]


class ClientCredentials(Section):
    """An OAuth client, with which the agent gets an MCP server's tokens and renews them."""

    issuer: Url
    """The authorization server that the client is registered with."""
    client_id: Name
    """The client's id there."""
    client_secret: SecretReference
    """As `secret://name`. Its hosts must include the issuer's and the MCP server's."""
    scopes: list[OAuthScope] = Field(default_factory=list, max_length=50)
    """What to ask for. Without any, the issuer chooses."""


class McpAddress(Address):
    """Where an MCP server is in one environment."""

    client_credentials: ClientCredentials | None = None
    """Replaces the client."""

    def over(self, url: str, headers: dict[str, str]) -> dict[str, Any]:
        own = {"client_credentials": self.client_credentials} if self.client_credentials else {}
        return super().over(url, headers) | own


class InlineMcp(SpecEndpoint):
    """An MCP server that speaks Streamable HTTP."""

    name: Name
    """Its tools are called `mcp__NAME__TOOL`."""
    tool_prefix: Annotated[str, word(0, 32)] | None = None
    """Replaces `mcp__NAME__` before the name of each tool."""
    stage: McpAddress | None = None
    """Another address, other headers or another client, for stage and for tests."""
    client_credentials: ClientCredentials | None = None
    """For a server that takes OAuth tokens."""
    instructions: bool | None = None
    """Adds the server's own instructions to the prompt. With `sandbox`, that is the default."""
    resources: bool | None = None
    """Lets the agent list and read its resources. With `sandbox`, that is the default."""

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        for each in (self, self.at("stage")):
            if each.client_credentials and "authorization" in map(str.lower, each.headers):
                problem = "sets the Authorization header. Remove one of the two."
                raise PartFaults([("client_credentials", problem)])
        return self

    def secrets(self) -> list[tuple[str, str]]:
        if not (client := self.client_credentials):
            return super().secrets()
        # The server gets what the secret buys, so it too must be among the secret's hosts.
        name = client.client_secret.removeprefix(SECRET_PREFIX)
        return [*super().secrets(), (name, client.issuer), (name, self.url)]


class InlineSkill(Section):
    """Instructions that go whole into the system prompt."""

    name: Name
    """What the instructions call it."""
    description: str = ""
    """What it is for."""
    content: Filled
    """The text."""
    preload: bool = True
    """With `sandbox`, false leaves it out of the prompt, for the `Skill` tool to load."""
    files: Annotated[Filled, Content(folder=True)] = ""
    """Its folder, with the scripts and references that the text mentions."""


class Plugin(Section):
    """A catalog entry of HTTP tools and skills."""

    name: Annotated[str, word(1, 32)]
    """Its tools are called `plugin-NAME__TOOL`."""
    description: str = ""
    """What it is for."""
    headers: Headers = Field(default_factory=dict)
    """Sent by each of its tools: its credential, as `secret://name`."""
    tools: list[HttpTool] = Field(default_factory=list)
    """Its HTTP tools, whose addresses may be private."""
    skills: list[InlineSkill] = Field(default_factory=list)
    """Added to the prompt of each agent that uses it."""

    @model_validator(mode="after")
    def _tool_names_fit(self) -> Self:
        names = [tool.name for tool in self.named_tools()]
        if len(set(names)) < len(names) or any(len(name) > 64 for name in names):
            problem = "each needs its own name, of at most 64 characters with `plugin-NAME__`."
            raise PartFaults([("tools", problem)])
        return self

    def named_tools(self) -> list[HttpTool]:
        """Lists its tools as an agent gets them, with the plugin's prefix and headers."""
        return [
            tool.model_copy(
                update={"name": f"plugin-{self.name}__{tool.name}"}
                | Address(headers=tool.headers).over(tool.url, self.headers)
            )
            for tool in self.tools
        ]
