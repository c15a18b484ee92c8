"""The spec. Its JSON Schema, its reference page and its error messages all come from here."""

import ipaddress
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, Tag, ValidationInfo, field_validator

from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import CaseOrDataset, Dataset
from greenroom.agents.spec.fields import (
    NAME_OR_INLINE,
    NUMERIC,
    Filled,
    Name,
    PartFaults,
    SecretReference,
    Section,
    Slug,
    Url,
    check_url,
    checks_in_full,
    secret_name,
)
from greenroom.agents.spec.kinds import MAX_TURNS, Harness, Llm, Remote
from greenroom.agents.spec.monitors import Monitor
from greenroom.agents.spec.paths import Content
from greenroom.agents.spec.templates import UnfitBody
from greenroom.agents.spec.tools import InlineMcp, InlineSkill, ToolEntry
from greenroom.agents.spec.triggers import Trigger
from greenroom.durations import parse_duration
from greenroom.errors import ConfigError
from greenroom.policy.addresses import HostList
from greenroom.policy.modes import Mode
from greenroom.policy.names import DEFAULT, FORK, canonical
from greenroom.policy.scope import Scope
from greenroom.sandbox.repositories.urls import RepositoryError, RepoUrl, choose_repo
from greenroom.text import slugify

Kind = Literal["chat", "harness", "remote"]
MOST_TESTS = 500  # entries. A dataset is one.
UNPRICED_TOKENS = 20_000_000  # what bounds a `sandbox` run in place of `max_cost_usd`


def _origin(origin: str) -> str:
    """Checks an origin, and spells it as a browser sends it."""
    if "*" in origin:
        raise ValueError("must not have a wildcard. List each site.")
    parts = urlsplit(check_url(origin))
    if parts.path not in ("", "/") or parts.query or parts.fragment:
        raise ValueError(f"must have no path. Write {parts.scheme}://{parts.netloc}")
    if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise ValueError("must be https. Only localhost and loopback addresses may be http.")
    default_port = ":80" if parts.scheme == "http" else ":443"
    host = parts.netloc.lower().removesuffix(default_port).encode("idna").decode()
    return f"{parts.scheme}://{host}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _not_a_switch(model: Any) -> Any:
    """Reads `false` as `off` and refuses `true`, so that neither is taken for a model's name."""
    if str(model).lower() in ("true", "yes", "on"):
        raise ValueError("must be `auto`, `off` or the name of a model.")
    return "off" if str(model).lower() in ("false", "no", "off", "none") else model


def _repository(url: str) -> str:
    try:
        RepoUrl.parse(url, pattern=True)
    except RepositoryError as error:
        raise ValueError(str(error)) from None
    return url


def _command(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character.")
    return text


def _host(entry: str) -> str:
    HostList([entry])
    return entry


class Cors(Section):
    """Sites that may call the agent straight from the browser."""

    origins: list[Annotated[str, AfterValidator(_origin)]] = Field(default_factory=list)
    """Each is a scheme and a host, with no path or wildcard, and `http` only for loopback."""


class Execution(Section):
    """How the agent runs. Greenroom chooses any setting that you leave out."""

    effort: Literal["auto", "minimal", "low", "medium", "high", "max"] = "auto"
    """Reasoning effort. `auto` means high for an agent that has subagents or workspace tests
    and no `sandbox`."""
    max_output_tokens: Annotated[int, Field(ge=256, le=128_000), NUMERIC] | None = None
    """The output limit of one model call. Without it, the provider's default."""
    parallel_tools: bool = True
    """In a chat agent, runs subagents and the tools of different servers at the same time."""
    prompt_cache: bool = True
    """When false, no prompt caching is asked for."""
    max_turns: Annotated[int, Field(ge=1, le=MAX_TURNS), NUMERIC] | None = None
    """The limit on turns of a harness, or of an agent with `sandbox`."""
    compact: bool = True
    """Past `context_budget`, shortens a chat agent's old tool results, then summarises turns."""
    context_budget: Annotated[int, Field(ge=1000, le=10_000_000), NUMERIC] | None = None
    """The tokens at which a chat agent compacts. Without it, 60% of the model's window."""
    light_model: Annotated[str, Field(max_length=200), BeforeValidator(_not_a_switch)] = ""
    """A model of the same connection, or `auto`, that answers a chat agent's simple requests."""


class Judge(Section):
    """The model that grades by a `judge` rubric, in a case or a monitor."""

    connection: Annotated[str, Field(max_length=200)] = ""
    """Without it, the agent's own connection."""
    model: Annotated[str, Field(max_length=200)] = ""
    """Without it, the connection's default model is used."""


class Memory(Section):
    """Notes that outlast a conversation. All callers share them, unless the scope is `user`."""

    scope: Literal["agent", "team", "org", "user"] = "agent"
    """Which agents share the notes. With `user`, each end user has separate notes."""
    write: bool = True
    """When false, the agent can recall but not remember."""


class Permissions(Section):
    """Limits that apply to every tool, wherever the agent runs, and to its subagents too."""

    tools: list[Name] | None = None
    """The tools that the agent may use, besides those of its spec. Without it, all tools."""
    disallowed_tools: list[Name] = Field(default_factory=list)
    """Tools that the agent may not use."""
    ask: list[Name] = Field(default_factory=list)
    """Rules for the calls that wait for a person. In a test, the case's `approvals` answer."""
    mode: Mode | None = None
    """The highest permission mode that the agent may run in."""


class SandboxSettings(Section):
    """What a run's sandbox starts with, and its bounds."""

    repos: list[Annotated[str, AfterValidator(_repository)]] = Field(
        default_factory=list, max_length=100
    )
    """The git addresses that a job or a case may name. `*` matches within one path segment. The
    first is the default, unless it has a `*`."""
    credential: SecretReference | None = None
    """The token that clones and pushes, as `secret://name`. It never enters the sandbox."""
    setup: Annotated[Filled, Field(max_length=20_000), AfterValidator(_command)] = ""
    """A command that runs before the agent. If it fails, so does the run."""
    network: list[Annotated[Name, AfterValidator(_host)]] = Field(
        default_factory=list, max_length=200
    )
    """The hosts that `setup`, commands and `WebFetch` may reach: `pypi.org`, `*.example.com` or
    `host:port`. An entry with no port allows every port."""
    push: bool = False
    """In production, a job's changes go to the branch `greenroom/JOB`."""
    max_cost_usd: Annotated[float, Field(ge=0.01, le=1_000_000), NUMERIC] = 10
    """The most that one run and its subagents may spend. With no known price, the limit is
    20 million tokens."""

    @field_validator("credential", "push")
    @classmethod
    def _for_a_repository(cls, value: Any, info: ValidationInfo) -> Any:
        if value and info.data.get("repos") == []:
            raise ValueError("needs `repos`. List the repository's address there, or remove this.")
        return value

    def secrets(self) -> list[tuple[str, str]]:
        """Returns the credential's name with each address that it may go to."""
        name = secret_name(self.credential or "")
        return [(name, url) for url in self.repos] if name else []


def _duration(text: str) -> str:
    try:
        seconds = parse_duration(text)
    except ConfigError:
        raise ValueError("must be a length of time, such as 30m, 24h or 7d.") from None
    if not 1 <= seconds <= 90 * 86400:
        raise ValueError("must be from 1s to 90d.")
    return text


def _seconds_as_text(value: Any) -> Any:
    return f"{value}s" if type(value) in (int, float) else value


class ApprovalSettings(Section):
    """Who answers the calls that wait on a server, and for how long they wait."""

    by: Literal["team", "caller"] = "team"
    """`team` is anyone with the `approve` scope. `caller` also lets the job's own key answer."""
    timeout: Annotated[str, BeforeValidator(_seconds_as_text), AfterValidator(_duration)] = "24h"
    """After this, an unanswered call is denied. From `1s` to `90d`."""

    @property
    def timeout_s(self) -> float:
        return parse_duration(self.timeout)


class NotifyAddress(Section):
    """Where stage's messages go."""

    url: Url
    """Replaces the address."""
    secret: SecretReference | None = None
    """Replaces the secret."""


class Notify(Section):
    """A Standard Webhooks message about a job, or a canary that rolled back. Tests send none."""

    url: Url
    """Must be a public address, unless the server is started with `--allow-host` for it."""
    secret: SecretReference
    """Signs each message, as `secret://name`. Its first deploy binds it to this agent."""
    stage: NotifyAddress | None = None
    """Without it, stage sends nothing."""

    def at(self, env: str) -> tuple[str, str] | None:
        """Returns that environment's address and the name of its secret, if it sends anything."""
        place = self.stage if env == "stage" else self
        return (place.url, secret_name(place.secret or self.secret) or "") if place else None


class Delegation(Section):
    """How the agent runs when another gives it a `Task`."""

    timeout_minutes: Annotated[float, Field(gt=0, le=1_000_000), NUMERIC] | None = None
    """The time limit of one task."""
    background: bool | None = None
    """Whether a task runs in the background, unless the `Task` call says."""


SandboxEntry = Annotated[
    Annotated[bool, Tag("<name>")] | Annotated[SandboxSettings, Tag("<inline>")], NAME_OR_INLINE
]
SkillEntry = Annotated[
    Annotated[Name, Tag("<name>")] | Annotated[InlineSkill, Tag("<inline>")], NAME_OR_INLINE
]
McpEntry = Annotated[
    Annotated[Name, Tag("<name>")] | Annotated[InlineMcp, Tag("<inline>")], NAME_OR_INLINE
]


class Spec(Section):
    """An agent: what it runs on, what it knows, what it can do, and the tests it must pass."""

    llm: Llm = Field(default_factory=Llm)
    """The model of a chat agent."""
    harness: Harness | None = None
    """The CLI and the model of a harness agent."""
    remote: Remote | None = None
    """The address of a remote agent."""
    cors: Cors = Field(default_factory=Cors)
    """Sites that may call the agent from the browser."""
    execution: Execution = Field(default_factory=Execution)
    """Effort, limits, caching and compaction."""
    judge: Judge = Field(default_factory=Judge)
    """The model that grades `judge` rubrics, if not the agent's own."""
    instructions: str = ""
    """The system prompt."""
    skills: list[SkillEntry] = Field(default_factory=list, max_length=100)
    """Catalog names, or skills written in place."""
    mcps: list[McpEntry] = Field(default_factory=list, max_length=50)
    """Catalog names, or MCP servers written in place."""
    tools: list[ToolEntry] = Field(default_factory=list, max_length=128)
    """Built-in and HTTP tools."""
    sub_agents: list[Slug] = Field(default_factory=list, max_length=50)
    """Slugs of other agents. Each becomes a tool, `ask_<slug>`."""
    memory: Memory | None = None
    """Gives the agent `memory__recall` and `memory__remember`."""
    knowledge: list[Annotated[Filled, Content(folder=True, documents=True)]] = Field(
        default_factory=list, max_length=50
    )
    """Folders of text, markdown and HTML, for `knowledge__search` and `knowledge__read`."""
    plugins: list[Name] = Field(default_factory=list, max_length=50)
    """Catalog names of plugins, each a set of HTTP tools and skills."""
    permissions: Permissions | None = None
    """Its tool lists, its ask rules and its mode."""
    sandbox: SandboxEntry = False
    """Gives it the terminal's prompt, tools, skills and subagents, in a sandbox of its own."""
    approvals: ApprovalSettings = Field(default_factory=ApprovalSettings)
    """Who approves the calls that match `permissions.ask`, and how long those calls wait."""
    notify: Notify | None = None
    """Sends a webhook when a job waits or ends, or when a canary rolls itself back."""
    triggers: list[Trigger] = Field(default_factory=list, max_length=50)
    """Schedules and webhooks that start its jobs on a server."""
    delegation: Delegation = Field(default_factory=Delegation)
    """How the agent runs when it is another agent's subagent."""
    tests: list[CaseOrDataset] = Field(default_factory=list, max_length=MOST_TESTS)
    """What the agent must pass to reach production."""
    live_writes: bool = True
    """When false, a test's call that could change something in production is refused."""
    monitors: list[Monitor] = Field(default_factory=list, max_length=20)
    """Checks that score its runs in production."""
    channels: list[Name] = Field(default_factory=list, max_length=50)
    """Tags, for information only."""

    @field_validator("triggers")
    @classmethod
    def _in_its_repos(cls, triggers: list[Trigger], info: ValidationInfo) -> list[Trigger]:
        if "sandbox" in info.data:  # or else it has faults of its own
            repos = getattr(info.data["sandbox"], "repos", [])
            faults = [(n, fault) for n, t in enumerate(triggers) if (fault := t.fault_in(repos))]
            if faults:
                raise PartFaults(faults)
        return triggers

    @field_validator("tests")
    @classmethod
    def _can_start(cls, cases: list[Case], info: ValidationInfo) -> list[Case]:
        if not info.data.keys() >= {"sandbox", "triggers"}:  # They have faults of their own.
            return cases
        repos, faults = getattr(info.data["sandbox"], "repos", []), []
        for index, case in enumerate(cases):
            try:
                # A dataset's rows may complete its delivery.
                if case.trigger and not isinstance(case, Dataset) and checks_in_full():
                    case.trigger.order(info.data["triggers"], repos)
                workspace = case.workspace
                if workspace and not choose_repo(workspace.repo or "", repos) and workspace.ref:
                    faults.append((index, "has a `ref`, and no default repository. Add `repo`."))
            except (RepositoryError, UnfitBody) as error:
                faults.append((index, str(error)))
        if faults:
            raise PartFaults(faults)
        return cases

    @property
    def kind(self) -> Kind:
        return "remote" if self.remote else "harness" if self.harness else "chat"

    @property
    def sandbox_settings(self) -> SandboxSettings | None:
        return SandboxSettings() if self.sandbox is True else self.sandbox or None

    @property
    def repos(self) -> list[str]:
        return self.sandbox_settings.repos if self.sandbox_settings else []

    def trigger(self, name: str) -> Trigger | None:
        return next((each for each in self.triggers if each.name == name), None)

    def signers(self, *envs: str) -> list[str]:
        """Names the secrets that sign its outgoing webhooks in these environments."""
        places = map(self.notify.at, envs) if self.notify else ()
        return sorted({name for _, name in filter(None, places)})

    @property
    def scope(self) -> Scope:
        given = self.permissions or Permissions()
        allowed = None if given.tools is None else tuple(map(canonical, given.tools))
        denied, asked = map(canonical, given.disallowed_tools), map(canonical, given.ask)
        return Scope(allowed, tuple(denied), ask=tuple(asked))

    @property
    def mode(self) -> Mode | None:
        return self.permissions.mode if self.permissions else None

    @property
    def takes_client_tools(self) -> bool:
        """Whether a caller may bring tools. A sandbox ends with the request, so it must opt in."""
        asked = "client_tools" in self.llm.model_fields_set
        return self.llm.client_tools and (asked or not self.sandbox)

    @property
    def delegates(self) -> dict[str, str]:
        """The slug of each agent named in `sub_agents` or, with `sandbox`, in `Task(…)`."""
        named = self.scope.subagent_types if self.sandbox else []
        by_task = {name: slugify(name) for name in named if name not in (DEFAULT, FORK)}
        return {slug: slug for slug in self.sub_agents} | by_task

    def needs(self, slug: str) -> list[str]:
        """Lists the agents that are frozen with the agent `slug`, which has this spec."""
        own = () if slug in self.sub_agents else (slug,)  # `Task` may name the agent itself.
        return [each for each in dict.fromkeys(self.delegates.values()) if each not in own]

    @property
    def cases(self) -> list[Case]:
        """The entries of `tests`, each with a name. One may be a `Dataset`."""
        return [
            case if case.name else case.model_copy(update={"name": f"case {number}"})
            for number, case in enumerate(self.tests, 1)
        ]

    @property
    def datasets(self) -> list[Dataset]:
        return [entry for entry in self.tests if isinstance(entry, Dataset)]


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Spec.model_json_schema()}
