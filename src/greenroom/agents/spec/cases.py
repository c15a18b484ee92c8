"""A spec's test cases."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from greenroom.agents.problems import did_you_mean
from greenroom.agents.scalars import as_json
from greenroom.agents.spec.fields import (
    NUMERIC,
    Filled,
    Name,
    PartFaults,
    Section,
    Url,
    check_regex,
)
from greenroom.agents.spec.paths import Content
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
    """One of `sandbox.repos`, to start as in place of `dir`. With no `dir` and no `files`, the
    agent's default."""
    ref: Annotated[str, AfterValidator(_ref)] = ""
    """The repository's branch, tag or commit. Without it, the default branch."""
    files: Files = Field(default_factory=dict)
    """Relative path to content, up to 200 KB in all. They go on top of `dir` or `repo`."""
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

    @field_validator("hidden", "may_add")
    @classmethod
    def _for_a_check(cls, value: Any, info: ValidationInfo) -> Any:
        if value and info.data.get("check") == "":
            raise ValueError("matters only to a `check`. Add one, or remove this.")
        return value


class EarlierTurn(Section):
    """A message that comes before a case's input."""

    role: Literal["user", "assistant"]
    """Who said it."""
    content: Filled
    """What was said."""


class Case(Section):
    """One test. It passes when every check that it sets holds."""

    # `expect_contains: #1` is a blank and a comment, which must not quietly drop the check.
    never_blank = frozenset({"expect_contains", "expect_not_contains", "expect_regex", "judge"})

    name: Annotated[str, Field(max_length=200)] = ""
    """Identifies the case from one version to the next. Without one, it is `case N`."""
    input: Filled
    """The message that the agent gets."""
    history: list[EarlierTurn] = Field(default_factory=list)
    """Earlier turns of the conversation."""
    expect_contains: str = ""
    """Text that the answer must contain, in any letter case."""
    expect_not_contains: str = ""
    """Text that the answer must not contain, in any letter case."""
    expect_regex: Annotated[str, Field(max_length=2000), AfterValidator(check_regex)] = ""
    """A Python regex that must match somewhere in the answer."""
    expect_tools: list[Name] = Field(default_factory=list)
    """Tools that the agent must call."""
    judge: str = ""
    """A rubric, by which a model grades the answer."""
    stubs: dict[str, Any] = Field(default_factory=dict)
    """Tool name to the result that it gives, in place of running."""
    repeat: Annotated[int, Field(ge=1, le=100), NUMERIC] = 1
    """How many times the case runs."""
    min_pass: Annotated[int, Field(ge=1, le=100), NUMERIC] | None = None
    """How many of those runs must pass. Without it, all."""
    timeout_s: Annotated[int, Field(ge=5, le=900), NUMERIC] = 300
    """The time limit of one run."""
    workspace: CaseWorkspace | None = None
    """Gives the agent a project to work on. With a `check`, it is a code evaluation."""

    @field_validator("stubs")
    @classmethod
    def _results(cls, stubs: dict[str, Any]) -> dict[str, Any]:
        return {k: str(v) if isinstance(v, str) else as_json(v) for k, v in stubs.items()}

    @field_validator("min_pass")
    @classmethod
    def _within_repeat(cls, wanted: int | None, info: ValidationInfo) -> int | None:
        if wanted and wanted > (repeat := info.data.get("repeat", wanted)):
            raise ValueError(f"cannot be more than `repeat`, which is {repeat}.")
        return wanted
