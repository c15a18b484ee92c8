"""The checks of an answer and of the calls that led to it. A case and a turn both have them."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, Tag

from greenroom.agents.scalars import as_json
from greenroom.agents.spec.fields import NAME_OR_INLINE, JsonSchema, Name, Section, check_regex

JsonObject = Annotated[dict[str, Any], AfterValidator(as_json)]


class CallPattern(Section):
    """The calls of one tool that have certain arguments."""

    tool: Name
    """The tool's name."""
    arguments: JsonObject = Field(default_factory=dict)
    """Each must be among the arguments that were sent. `17` and `"17"` are the same."""


CallEntry = Annotated[
    Annotated[Name, Tag("<name>")] | Annotated[CallPattern, Tag("<inline>")], NAME_OR_INLINE
]


def call_patterns(entries: list[str] | list[str | CallPattern]) -> list[CallPattern]:
    """Spells each entry as a pattern. A name alone stands for every call of that tool."""
    return [CallPattern(tool=each) if isinstance(each, str) else each for each in entries]


class Checks(Section):
    """What must hold of an answer, and of the calls that led to it."""

    # `expect_contains: #1` is a blank and a comment, which must not quietly drop the check.
    never_blank = frozenset({"expect_contains", "expect_not_contains", "expect_regex", "judge"})

    expect_contains: str = ""
    """Text that the answer must contain, in any letter case."""
    expect_not_contains: str = ""
    """Text that the answer must not contain, in any letter case."""
    expect_regex: Annotated[str, Field(max_length=2000), AfterValidator(check_regex)] = ""
    """A Python regex that must match somewhere in the answer."""
    expect_json: JsonSchema | None = None
    """A JSON Schema that the answer must meet. `{}` takes any JSON."""
    expect_tools: list[Name] = Field(default_factory=list)
    """Tools that the agent must call, whether or not the call is allowed."""
    expect_calls: list[CallEntry] = Field(default_factory=list)
    """Calls that must be made, as names or `{tool, arguments}`. A denied call does not count."""
    expect_no_calls: list[CallEntry] = Field(default_factory=list)
    """Calls that must not be tried. A denied call counts, unless `expect_approvals` lists it."""
    expect_approvals: list[CallEntry] = Field(default_factory=list)
    """Calls for which an approval must have been asked, whatever the answer was."""
    judge: str = ""
    """A rubric, by which a model grades the answer."""

    @property
    def has_checks(self) -> bool:
        """Whether any check is set."""
        return self.expect_json is not None or any(getattr(self, key) for key in _CHECKS)


_CHECKS = tuple(Checks.model_fields)
