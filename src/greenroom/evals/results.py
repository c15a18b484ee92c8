"""What a test run finds. It is all plain JSON, the same on a laptop and on the server."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, field_validator

from greenroom.models.usage import Usage

FORMAT = 1

Status = Literal["passed", "failed", "error", "skipped"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "error", "skipped")


class Record(BaseModel):
    @field_validator("*", mode="before")
    @classmethod
    def _storable(cls, value: Any) -> Any:
        """A model or a file's name can hold what neither UTF-8 nor PostgreSQL can."""
        if isinstance(value, str):
            return value.encode(errors="replace").decode().replace("\0", "\ufffd")
        if isinstance(value, list):
            return [cls._storable(item) for item in value]
        if isinstance(value, dict):
            return {cls._storable(key): cls._storable(item) for key, item in value.items()}
        return value

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Check(Record):
    kind: str
    status: Status
    detail: str
    turn: int | None = None  # from 1, where it is the check of one of a case's `turns`

    @classmethod
    def that(cls, kind: str, holds: bool, detail: str) -> Self:
        return cls(kind=kind, status="passed" if holds else "failed", detail=detail)


class FileCounts(Record):
    ran: int = 0  # none for a file that could not be imported
    marked: int = 0  # skipped by a mark in the file itself, not by the code under test


class Counts(Record):
    """From the test runner's own report."""

    runner: str
    finished: bool
    ran: int
    failed: int
    skipped: int
    files: dict[str, FileCounts] = {}


class CheckRun(Record):
    exit_code: int
    timed_out: bool
    tail: str
    duration_s: float
    counts: Counts | None  # None when no known runner started


class FileChange(Record):
    path: str
    change: Literal["added", "modified", "deleted"]
    diff: str


class WorkspaceResult(Record):
    rounds: int
    files_changed: list[FileChange]
    before: CheckRun | None = None  # both are None in a case with no `check`
    check: CheckRun | None = None


class Trial(Record):
    """One run of a case."""

    status: Status
    detail: str
    answer: str = ""
    checks: list[Check] = []
    tools: list[str] = []  # each call, in order, those of subagents too
    usage: Usage = Usage()
    judge_usage: Usage = Usage()
    duration_s: float = 0.0  # of the agent alone
    warnings: list[str] = []
    workspace: WorkspaceResult | None = None
    transcript: list[dict[str, Any]] = []


class CaseResult(Record):
    agent: str = ""
    name: str
    status: Status
    passed: bool = False
    detail: str = ""
    model: str = ""
    passes: int = 0
    repeat: int = 1
    min_pass: int = 1
    pass_rate: float | None = None  # of the trials that reached a verdict
    interval: tuple[float, float] | None = None
    usage: Usage = Usage()  # the judge's included
    cost_usd: float | None = 0.0
    duration_s: float = 0.0  # the sum over its trials, checks included
    warnings: list[str] = []
    trials: list[Trial] = []

    def telling_trial(self) -> Trial | None:
        """The first that ended as the case did."""
        return next((trial for trial in self.trials if trial.status == self.status), None)


class Change(Record):
    before: float | None
    after: float | None


class PairedCase(Record):
    name: str
    pairs: int
    before: int  # passes
    after: int


class Comparison(Record):
    agent: str
    against: str
    verdict: Literal["better", "worse", "inconclusive"]
    summary: str
    p_value: float
    pairs: int
    left_out: int  # pairs in which either side had no verdict
    wins: int
    losses: int
    pass_rate: Change
    cost_usd: Change  # the mean of one trial, without the judge
    duration_s: Change
    cases: list[PairedCase]


class Report(Record):
    format: int = FORMAT
    status: Literal["passed", "failed"]
    summary: str
    results: list[CaseResult]
    warnings: list[str] = []
    usage: Usage = Usage()
    cost_usd: float | None = 0.0
    duration_s: float = 0.0
    comparisons: list[Comparison] = []

    @classmethod
    def of(
        cls,
        results: Sequence[CaseResult],
        *,
        warnings: Iterable[str] = (),
        duration_s: float = 0.0,
        comparisons: Iterable[Comparison] = (),
    ) -> Self:
        tally = Counter(result.status for result in results)
        usage = sum((result.usage for result in results), Usage())
        words = {"error": "errors"} if tally["error"] > 1 else {}
        return cls(
            status="failed" if tally["failed"] or tally["error"] else "passed",
            summary=", ".join(f"{tally[s]} {words.get(s, s)}" for s in STATUSES if tally[s]),
            results=list(results),
            warnings=list(dict.fromkeys(warnings)),
            usage=usage,
            cost_usd=usage.cost_usd,
            duration_s=round(duration_s, 3),
            comparisons=list(comparisons),
        )
