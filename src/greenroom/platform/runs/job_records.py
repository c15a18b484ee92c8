"""What is stored of a job beside its events: its plan, its figures, its result and its files."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import BinaryIO, Literal

from pydantic import BaseModel

from greenroom.models.model import ToolSpec
from greenroom.models.usage import Usage
from greenroom.runtime.call import Answer, Attachment, OutputOptions
from greenroom.runtime.events import MessageAdded, UsageReported

_PIECE_BYTES = 256 * 1024

JobStatus = Literal["queued", "running", "waiting", "passed", "failed", "timeout", "cancelled"]


class JobPlan(BaseModel):
    """Says in a job's row whose it is and where it works. What was said is in its log."""

    format: Literal[1, 2] = 2
    key_id: str  # the key that caused it
    payer: str = ""  # the key of its latest follow-up, which that run is charged to
    timeout_s: float | None = None
    repo: str = ""
    ref: str = ""
    base: str = ""
    request: str = ""  # a digest, by which a repeat under one Idempotency-Key is known
    temporary: bool = False  # a call or a webhook made it where production keeps no text
    slots: int = 0  # if a trigger started it: how many of that trigger's jobs may run at once
    # Only format 1 has these, and no log.
    task: str = ""
    files: dict[str, str] = {}


class JobFigures(BaseModel):
    """Adds up all of a job's runs, in its row."""

    turns: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: float | None = 0.0
    duration_s: float = 0.0  # until it last stopped
    run_s: float = 0.0  # of its current run, which is what its time limit counts
    run_turns: int = 0  # those of `turns` that are its current run's, counted from the log
    written_to: int = 0  # the number of the last record that a worker stored

    def count(self, records: Iterable[object]) -> None:
        """Adds the turns and the usage in some new records of the job's log."""
        for record in records:
            if isinstance(record, UsageReported):
                self.add(record.usage)
            elif isinstance(record, MessageAdded) and not record.task:
                answers = record.message.role == "assistant"
                self.turns, self.run_turns = self.turns + answers, self.run_turns + answers

    def end_run(self, turns: int) -> None:
        """Takes a run's own count of its turns in place of the log's, if it has one."""
        self.turns += turns - self.run_turns if turns else 0
        self.run_s = self.run_turns = 0

    def add(self, usage: Usage) -> None:
        total = Usage(self.tokens_in, self.tokens_out, cost_usd=self.cost_usd) + usage
        self.tokens_in, self.tokens_out = total.input_tokens, total.output_tokens
        self.cost_usd = total.cost_usd


@dataclass(frozen=True)
class Opening:
    """The first record of a job's log: what its caller gave beside the messages."""

    files: dict[str, str] = field(default_factory=dict)
    system: str = ""
    output: OutputOptions = field(default_factory=OutputOptions)
    run: str = ""  # the call that became this job
    client_tools: tuple[ToolSpec, ...] = ()  # of a caller that comes back for the rest
    attachments: tuple[Attachment, ...] = ()  # of its first message
    type: Literal["opening"] = "opening"


@dataclass(frozen=True)
class Report:
    """How a job stood when it last stopped."""

    result: str = ""
    error: str = ""
    diff: str = ""
    files_changed: tuple[str, ...] = ()
    repo: str = ""
    commit: str = ""
    branch: str = ""
    type: Literal["report"] = "report"

    def with_changes(self, answer: Answer) -> "Report":
        if (changes := answer.changes) is None:
            return self
        return replace(
            self,
            diff=changes.diff or "",
            files_changed=changes.paths,
            repo=changes.repo,
            commit=changes.commit,
            branch=changes.branch or self.branch,
        )


@dataclass(frozen=True)
class SavePiece:
    """A piece of one save of a job's workspace. A save counts once its last piece is stored."""

    part: int
    last: bool
    data: str  # in base64
    type: Literal["save"] = "save"


def pieces_of(save: BinaryIO) -> Iterator[SavePiece]:
    part, data, last = 0, save.read(_PIECE_BYTES), False
    while not last:
        last = not (following := save.read(_PIECE_BYTES))
        yield SavePiece(part, last, base64.b64encode(data).decode())
        part, data = part + 1, following
