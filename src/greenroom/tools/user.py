"""The tools that put something to the person: a question, or a plan."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from pydantic import Field, field_validator

from greenroom.policy.modes import Mode
from greenroom.policy.rights import Rights
from greenroom.tools.tool import Arguments, CallContext, ToolError, ToolOutput, TypedTool


class Choice(Arguments):
    label: str
    description: str = ""


class Question(Arguments):
    question: str
    header: str = Field("", description="A label of a word or two")
    options: list[Choice] = Field([], description="The user may also type another answer")
    multi_select: bool = Field(False, alias="multiSelect")

    @field_validator("options", mode="before")
    @classmethod
    def _labels_alone(cls, options: object) -> object:
        if not isinstance(options, list):
            return options
        return [{"label": option} if isinstance(option, str) else option for option in options]


class _Questions(Arguments):
    questions: list[Question] = Field(min_length=1, max_length=4)


class AskUserQuestion(TypedTool[_Questions]):
    name = "AskUserQuestion"
    description = "Ask the user to decide something that you cannot find out or safely assume."
    arguments = _Questions
    lane = "user"

    def __init__(self, ask: Callable[[Sequence[Question]], Awaitable[list[str] | None]]) -> None:
        self._ask = ask

    async def run(self, args: _Questions, context: CallContext) -> ToolOutput:
        answers = await self._ask(args.questions)
        if answers is None:
            return ToolOutput(
                "The user did not answer. Use your judgement, and say what you chose."
            )
        pairs = zip(args.questions, answers, strict=True)
        return ToolOutput("\n\n".join(f"{asked.question}\nAnswer: {said}" for asked, said in pairs))


@dataclass(frozen=True, slots=True)
class PlanVerdict:
    mode: Mode | None  # the mode to carry the plan out in; None goes on planning
    feedback: str = ""


class _Plan(Arguments):
    plan: str = Field(description="The whole plan, in markdown")


class ExitPlanMode(TypedTool[_Plan]):
    name = "ExitPlanMode"
    description = "In plan mode only: show the user your finished plan, and ask to carry it out."
    arguments = _Plan
    lane = "workspace"  # Edits in the same turn wait for the answer.

    def __init__(
        self,
        review: Callable[[str], Awaitable[PlanVerdict]],
        set_mode: Callable[[Mode], None],
        rights: Rights,
    ) -> None:
        self._review = review
        self._set_mode = set_mode
        self._rights = rights

    async def run(self, args: _Plan, context: CallContext) -> ToolOutput:
        if self._rights.mode is not Mode.PLAN:
            raise ToolError("the session is not in plan mode. Go on with the work.")
        verdict = await self._review(args.plan)
        if verdict.mode is None:
            said = f" They said: {verdict.feedback}" if verdict.feedback else ""
            return ToolOutput(f"The user did not approve the plan, so plan mode stays on.{said}")
        self._set_mode(verdict.mode)
        if self._rights.mode is Mode.PLAN:
            return ToolOutput("The plan is approved, but your definition keeps you in plan mode.")
        return ToolOutput(
            f"The plan is approved and the mode is {self._rights.mode}. Carry it out."
        )
