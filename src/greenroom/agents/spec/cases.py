"""A spec's test cases."""

import json
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.checks import Checks, JsonObject
from greenroom.agents.spec.fields import (
    NUMERIC,
    Filled,
    JsonSchema,
    Name,
    Parameters,
    PartFaults,
    Section,
    StubResult,
    ToolName,
    Url,
)
from greenroom.agents.spec.paths import Content
from greenroom.agents.spec.triggers import CaseDelivery
from greenroom.policy.end_users import check_name
from greenroom.sandbox.repositories.urls import RepositoryError, check_ref

MAX_WORKSPACE_BYTES = 200 * 1024


def _inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or ".." in parts or re.match(r"/|~/|[A-Za-z]:[/\\]", path) or path.endswith("/"):
        raise ValueError("must be the relative path of a file inside the workspace.")
    if "\\" in path or not path.isprintable():
        raise ValueError("must use '/' between folders, and no control characters.")
    if len(path) > 1000 or any(len(part.encode()) > 255 for part in parts):
        raise ValueError("is too long for a file's name.")
    return "/".join(parts)


def file_tree(files: dict[str, str], *, most_bytes: int = MAX_WORKSPACE_BYTES) -> dict[str, str]:
    tree: dict[str, str] = {}
    faults = []
    for path, content in files.items():
        try:
            if _inside(path) in tree:
                raise ValueError("names the same file as another entry.")
            tree[_inside(path)] = content
        except ValueError as error:
            faults.append((path, str(error)))
    folders = {str(parent) for path in tree for parent in PurePosixPath(path).parents}
    faults += [(path, "is both a file and a folder.") for path in tree if path in folders]
    if faults:
        raise PartFaults(faults)
    size = sum(len(content.encode()) for content in tree.values())
    if size > most_bytes:
        raise ValueError(
            f"holds {size:,} bytes. The limit is {most_bytes:,} ({most_bytes >> 10} KB)."
        )
    return tree


def _ref(ref: str) -> str:
    try:
        return check_ref(ref)
    except RepositoryError as error:
        raise ValueError(str(error)) from None


FilePath = Annotated[str, AfterValidator(_inside)]
Files = Annotated[
    dict[str, Annotated[str, BeforeValidator(lambda text: "" if text is None else text)]],
    AfterValidator(file_tree),
]


class CaseWorkspace(Section):
    """A small project that the agent works on in a sandbox."""

    never_blank = frozenset({"check"})

    # With its git history, all of it must fit in the copy that is taken of the agent's work.
    dir: Annotated[Filled, Content(folder=True, most_files=5000, most_bytes=10 << 20)] = ""
    """A folder that the project starts as, of up to 5,000 files and 10 MB."""
    repo: Url | None = None
    """One of `sandbox.repos`, to clone instead of `dir`. With no `dir` and no `files`, the
    agent's default."""
    ref: Annotated[str, AfterValidator(_ref)] = ""
    """The repository's branch, tag or commit. Without it, the default branch."""
    files: Files = Field(default_factory=dict)
    """Maps relative paths to contents, up to 200 KB in all, written over `dir` or `repo`."""
    patch: Annotated[Filled, Content(folder=False, most_bytes=2 << 20)] = ""
    """A diff file of up to 2 MB, which becomes the project's last commit."""
    check: Filled = ""
    """The command that must exit with 0 when the agent has answered. Without one, the case's other
    checks decide."""
    protected: list[FilePath] = Field(default_factory=list)
    """Paths of the project that must not change."""
    hidden: Files = Field(default_factory=dict)
    """Files that only the check sees, up to 200 KB in all."""
    may_add: list[FilePath] = Field(default_factory=list)
    """New files that are allowed although they configure the test runner or shadow a module."""
    may_change: list[FilePath] = Field(default_factory=list)
    """Test files, or folders of them, that the agent's task is to change."""
    max_rounds: Annotated[int, Field(ge=1, le=60), NUMERIC] = 30
    """Rounds of tool calls that the agent gets."""

    @field_validator("repo", "ref")
    @classmethod
    def _in_place_of_a_folder(cls, value: Any, info: ValidationInfo) -> Any:
        if value and info.data.get("dir"):
            raise ValueError("cannot stand beside `dir`. Remove one of the two.")
        return value

    @field_validator("protected")
    @classmethod
    def _among_the_files(cls, paths: list[str], info: ValidationInfo) -> list[str]:
        sources = (info.data.get(key, True) for key in ("dir", "patch", "repo", "ref"))
        if any(sources) or not info.data.get("files"):
            return paths  # they are checked once the files have been read
        files = info.data["files"]
        faults = [
            (index, f"'{path}' is not in `files`.{did_you_mean(path, files)}")
            for index, path in enumerate(paths)
            if path not in files
        ]
        if faults:
            raise PartFaults(faults)
        return paths

    @field_validator("hidden", "may_add", "may_change")
    @classmethod
    def _for_a_check(cls, value: Any, info: ValidationInfo) -> Any:
        if value and info.data.get("check") == "":
            raise ValueError("matters only to a `check`. Add one, or remove this.")
        return value


class EarlierCall(Section):
    """A call that the agent made on its way to an earlier answer."""

    tool: Name
    """The tool's name."""
    arguments: JsonObject = Field(default_factory=dict)
    """The arguments of the call."""
    result: StubResult
    """The result of the call."""


class EarlierTurn(Section):
    """A message that comes before a case's input."""

    role: Literal["user", "assistant"]
    """Who said it."""
    content: str
    """What was said. It is empty where an assistant only made `calls`."""
    calls: list[EarlierCall] = Field(default_factory=list)
    """The calls that led to an assistant's message. The model sees them, and no check does."""

    @field_validator("calls")
    @classmethod
    def _by_the_agent(cls, calls: list[EarlierCall], info: ValidationInfo) -> list[EarlierCall]:
        if calls and info.data.get("role") == "user":
            raise ValueError("is only for a message with `role: assistant`.")
        return calls

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.content.strip() or self.calls):
            raise PartFaults([("content", "must not be empty.")])
        return self


class _Message(Section):
    """Comes last among a turn's bases, which puts its field first."""

    input: Filled
    """The message that the agent gets."""


class Turn(Checks, _Message):
    """One message of a conversation, with the checks of its answer and of its calls."""


class StubRule(Section):
    """A tool's result for the calls that have certain arguments."""

    tool: Name
    """The tool's name."""
    when: JsonObject = Field(default_factory=dict)
    """Each must be among the arguments that were sent. Without any, every call fits."""
    result: StubResult
    """What the tool gives, in place of running."""


class ClientTool(Section):
    """A tool that the caller brings."""

    name: ToolName
    """What the model calls it."""
    description: str = ""
    """Tells the model when to use it."""
    parameters: Parameters = Field(default={"type": "object", "properties": {}})
    """The JSON Schema of the arguments."""


class _Opening(Section):
    """What a case asks. It comes last among a case's bases, which puts its fields first."""

    name: Annotated[str, Field(max_length=200)] = ""
    """Identifies the case from one version to the next. Without one, it is `case N`."""
    input: Filled = ""
    """The message that the agent gets."""
    turns: list[Turn] = Field(default_factory=list, max_length=50)
    """In place of `input`: several messages in one conversation, each with its own checks."""
    trigger: CaseDelivery | None = None
    """In place of `input`: a delivery, from which the trigger builds the agent's message."""
    history: list[EarlierTurn] = Field(default_factory=list)
    """Earlier turns of the conversation."""
    system: str = ""
    """The caller's system message, which comes after the agent's own instructions."""
    output_schema: JsonSchema | None = None
    """The output schema that a caller would send. To check the answer, use `expect_json`."""


class Case(Checks, _Opening):
    """One test. It passes when every check that it sets holds.

    With `turns`, its own checks are about the last answer, and about the calls of all turns.
    """

    stubs: dict[str, StubResult] = Field(default_factory=dict)
    """Maps a tool's name to the result that the tool gives instead of running."""
    stub_rules: list[StubRule] = Field(default_factory=list, max_length=200)
    """Results by a call's arguments. The first rule that fits wins, and comes before `stubs`."""
    approvals: dict[Name, Literal["allow", "deny"]] = Field(default_factory=dict)
    """Maps a tool's name to `allow` or `deny`, which answers its approvals. The default is
    `deny`."""
    user: Annotated[str, AfterValidator(check_name)] | None = None
    """The end user who asks, for `{caller.user}` and for memory with the scope `user`."""
    client_tools: list[ClientTool] = Field(default_factory=list, max_length=128)
    """The caller's tools. `stubs` or `stub_rules` must answer each."""
    repeat: Annotated[int, Field(ge=1, le=100), NUMERIC] = 1
    """How many times the case runs."""
    min_pass: Annotated[int, Field(ge=1, le=100), NUMERIC] | None = None
    """How many of those runs must pass. Without it, all."""
    timeout_s: Annotated[int, Field(ge=5, le=900), NUMERIC] = 300
    """The time limit of one run."""
    workspace: CaseWorkspace | None = None
    """Gives the agent a project to work on. With a `check`, it is a code evaluation."""

    @field_validator("min_pass")
    @classmethod
    def _within_repeat(cls, wanted: int | None, info: ValidationInfo) -> int | None:
        if wanted and wanted > (repeat := info.data.get("repeat", wanted)):
            raise ValueError(f"cannot be more than `repeat`, which is {repeat}.")
        return wanted

    @model_validator(mode="after")
    def _asks_one_way(self) -> Self:
        if self.input and self.turns:
            raise PartFaults([("turns", "cannot stand beside `input`. Make that the first turn.")])
        if self.trigger and (self.input or self.turns):
            raise PartFaults([("trigger", "stands in place of `input` and `turns`. Remove one.")])
        if not (self.input or self.turns or self.trigger):
            raise PartFaults([("input", "is required.")])
        return self

    @model_validator(mode="after")
    def _answers_its_client_tools(self) -> Self:
        answered = {*self.stubs, *(rule.tool for rule in self.stub_rules)}
        for name in (tool.name for tool in self.client_tools if tool.name not in answered):
            raise PartFaults([("client_tools", f"nothing answers '{name}'. Add it to `stubs`.")])
        return self

    @property
    def content(self) -> dict[str, Any]:
        """All but its name, with each stub as a dataset's cell would give it."""
        stubs = {tool: _as_in_a_cell(result) for tool, result in self.stubs.items()}
        return self.model_dump(include=set(Case.model_fields) - {"name"}) | {"stubs": stubs}

    def repeats(self, other: "Case") -> bool:
        """Says whether two cases have one name, or differ in nothing else."""
        if self.name and self.name == other.name:
            return True
        return self.inputs == other.inputs and self.content == other.content

    @property
    def inputs(self) -> list[str]:
        """The messages that the agent gets, in order. For a delivery it only names the trigger."""
        if self.trigger:
            return [f"A delivery to {self.trigger.name}"]
        return [turn.input for turn in self.turns] or [self.input]

    @property
    def all_checks(self) -> list[Checks]:
        """The checks of each turn, and then its own."""
        return [*self.turns, self]


def _as_in_a_cell(result: Any) -> Any:
    if not isinstance(result, str):
        return result
    with suppress(ValueError, RecursionError):
        if result.lstrip().startswith(("{", "[")):
            return json.loads(result)
    return result.strip()
