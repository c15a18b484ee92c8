"""What a test on production's traffic finds. It is sent to whoever asked, and never stored."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field

from greenroom.agents.spec.kinds import Env
from greenroom.evals.calls import SeenCall
from greenroom.evals.results import Check, Comparison, Record, Status
from greenroom.models.usage import Usage

FORMAT = 1


class MadeCall(Record):
    tool: str
    arguments: str


class Answered(Record):
    """One side's answer to one conversation."""

    answer: str
    calls: list[MadeCall]
    usage: Usage  # with no judge's
    model_s: float  # in model calls, as only production's tools took any time
    status: Status = "passed"  # by all monitors together
    detail: str = ""
    monitors: dict[str, Check] = Field(default={})  # none, if there was no answer to score

    @classmethod
    def of(cls, answer: str, calls: Iterable[SeenCall], usage: Usage, model_s: float) -> Self:
        made = [MadeCall(tool=seen.call.name, arguments=seen.call.arguments) for seen in calls]
        return cls(answer=answer, calls=made, usage=usage, model_s=round(model_s, 3))


class TrafficResult(Record):
    run: str
    version: int  # that answered in production
    input: str
    status: Status = "passed"  # the candidate's, or `error` if either side has no verdict
    changed: bool  # in the words of the answer, or in the calls
    production: Answered
    candidate: Answered
    unrecorded: list[str]  # the tools that had no result for a call, which makes it `skipped`
    warnings: list[str]

    @property
    def newly_failing(self) -> bool:
        before, after = self.production, self.candidate
        pairs = ((before.monitors[name], check) for name, check in after.monitors.items())
        statuses = [(was.status, now.status) for was, now in pairs]
        return ("passed", "failed") in [(before.status, after.status), *statuses]


class TrafficReport(Record):
    format: int = FORMAT
    agent: str
    version: int
    bundle: str
    models: Env
    runs: list[str]  # production's, the latest first
    status: Literal["running", "passed", "failed"] = "running"
    summary: str = ""
    stopped: str = ""  # why it ended before its conversations did. It is among the warnings too.
    warnings: list[str] = Field(default=[])
    comparison: Comparison | None = None  # of answers that pass every monitor
    monitors: dict[str, Comparison] = Field(default={})
    usage: Usage = Usage()  # of this test, the judge's included
    cost_usd: float | None = 0.0
    duration_s: float = 0.0
    results: list[TrafficResult] = Field(default=[])

    @property
    def notable(self) -> list[TrafficResult]:
        """Lists the answers that changed or have no verdict, those that got worse first."""
        found = (r for r in self.results if r.changed or r.status in ("error", "skipped"))
        return sorted(found, key=lambda result: not result.newly_failing)

    @property
    def worse(self) -> bool:
        compared = filter(None, (self.comparison, *self.monitors.values()))
        return any(each.verdict == "worse" for each in compared)
