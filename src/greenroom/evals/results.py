"""What a test run finds. It is all plain JSON, the same on a laptop and on the server."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationInfo, field_validator

from greenroom.models.usage import Usage

FORMAT = 1
WRITTEN_HERE = "written here"  # as the context of validation, spares a record a second cleaning

Status = Literal["passed", "failed", "error", "skipped"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "error", "skipped")
LOST: tuple[Status, ...] = ("failed", "error")

# How a case differs from the same case of the last bundle that production ran.
CaseChange = Literal["newly_failing", "newly_passing", "new", "edited"]
CHANGES: tuple[CaseChange, ...] = ("newly_failing", "newly_passing", "new", "edited")


def _storable(value: Any) -> Any:
    """Replaces the characters that UTF-8 or PostgreSQL cannot hold, at any depth."""
    if isinstance(value, str):
        text = value if value.isascii() else value.encode(errors="replace").decode()
        return text.replace("\0", "\ufffd")
    if isinstance(value, list):
        return list(map(_storable, value))
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    return value


class Record(BaseModel):
    @field_validator("*", mode="before")
    @classmethod
    def _made_storable(cls, value: Any, info: ValidationInfo) -> Any:
        return value if info.context == WRITTEN_HERE else _storable(value)

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Check(Record):
    kind: str
    status: Status
    detail: str
    turn: int | None = None  # from 1, where it is the check of one of a case's `turns`
    rubric: str | None = None  # what a judge was to grade by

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
    total_s: float = 0.0  # with the checks
    warnings: list[str] = []
    workspace: WorkspaceResult | None = None
    reply: str = ""  # the request that its trigger would have sent
    transcript: list[dict[str, Any]] = []

    @property
    def cost_usd(self) -> float | None:
        """Returns the cost of the agent and its judge, or None if some of it is unknown."""
        return (self.usage + self.judge_usage).cost_usd

    @property
    def priced_usd(self) -> float:
        """Returns the part of that cost that is known."""
        return (self.usage.cost_usd or 0) + (self.judge_usage.cost_usd or 0)


class CaseResult(Record):
    agent: str = ""
    name: str
    dataset: str = ""  # the name of the one that it is a row of
    status: Status
    change: CaseChange | None = None  # only a server knows production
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
        """Returns the first trial that ended as the case did."""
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


class DatasetRate(Record):
    """How the cases that a run takes from one dataset fare."""

    agent: str
    name: str
    cases: int
    min_pass_rate: float
    may_fail: int
    passed: int = 0
    failed: int = 0  # errors included

    @property
    def missed(self) -> bool:
        return self.failed > self.may_fail

    @property
    def status(self) -> Status | None:
        """Returns the verdict, or None while the remaining cases could decide it either way."""
        met = self.passed >= self.cases - self.may_fail
        return "failed" if self.missed else "passed" if met else None

    @property
    def is_telling(self) -> bool:
        """Says whether its rate explains the verdict better than the number of failures does."""
        return self.min_pass_rate < 1 and self.failed > 0

    @property
    def percent(self) -> str:
        """Formats the share that passed, never rounded up to a rate that it missed."""
        return f"{self.passed * 1000 // self.cases / 10:g}%"

    @property
    def is_whole(self) -> bool:
        """Says whether every case has a verdict. Until then, the pass rate says little."""
        return self.passed + self.failed == self.cases

    @property
    def label(self) -> str:
        if not self.is_whole:
            return f"{self.name} allows {self.may_fail} to fail"
        return f"{self.name} has {self.percent} and needs {self.min_pass_rate * 100:g}%"

    @property
    def standing(self) -> str:
        if not self.is_whole:
            counts = f"{self.passed:,} of {self.cases:,} passed and {self.failed:,} failed"
            return f"{counts}, where {self.may_fail:,} may fail"
        needed = f"{self.min_pass_rate * 100:g}%" if self.min_pass_rate < 1 else "all"
        return f"{self.passed:,} of {self.cases:,} passed ({self.percent}), and {needed} must"


class SinceProduction(Record):
    """How a run's cases differ from those of the last bundle that production ran."""

    agent: str
    version: int
    bundle: str
    run: str | None  # that bundle's last pass, which says what was passing
    counts: dict[CaseChange | Literal["removed"], int]
    removed: list[str]  # the first hundred

    @property
    def label(self) -> str:
        counts = (
            f"{count} {kind.replace('_', ' ')}" for kind, count in self.counts.items() if count
        )
        return ", ".join(counts) or "no case changed"


class Summary(Record):
    """All of a report but its results. `tally.Tally` makes one."""

    format: int = FORMAT
    status: Literal["passed", "failed"]
    summary: str
    total: int = 0  # the cases that were to run
    counts: dict[Status, int] = {}
    agents: list[str] = []
    model_names: list[str] = []
    repeated: bool = False  # a case has more than one trial
    datasets: list[DatasetRate] = []
    since_production: list[SinceProduction] = []
    replayed: bool = False
    stopped: str = ""  # why it ended before its cases did. It is among the warnings too.
    warnings: list[str] = []
    usage: Usage = Usage()
    cost_usd: float | None = 0.0
    duration_s: float = 0.0
    comparisons: list[Comparison] = []


class Report(Summary):
    results: list[CaseResult]
