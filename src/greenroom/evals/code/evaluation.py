"""A code evaluation: a check, the agent's work, and the check again. Each has its own sandbox."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from greenroom.agents.spec.cases import CaseWorkspace
from greenroom.agents.spec.schema import Kind
from greenroom.errors import GreenroomError
from greenroom.evals.attempt import Attempt, answered
from greenroom.evals.code import safeguards
from greenroom.evals.code.additions import forbidden_additions
from greenroom.evals.code.changes import Tree, files_changed, overlaid, tree_of
from greenroom.evals.code.check import run_check
from greenroom.evals.code.harness_work import work_as_job
from greenroom.evals.code.work import Worker, work_with_tools
from greenroom.evals.results import Check, CheckRun, WorkspaceResult
from greenroom.runtime.events import Outcome
from greenroom.sandbox.backends import open_sandbox

WORKERS: dict[Kind, Worker] = {"chat": work_with_tools, "harness": work_as_job}


@dataclass(frozen=True)
class Evaluated:
    outcome: Outcome
    agent_s: float
    checks: Sequence[Check] = ()
    result: WorkspaceResult | None = None


class CodeEvaluation:
    """One for a case. Its trials share the first check."""

    def __init__(self, workspace: CaseWorkspace, timeout_s: float) -> None:
        self._workspace = workspace
        self._timeout_s = timeout_s
        self._given = tree_of(workspace.files)
        self._hidden = tree_of(workspace.hidden)
        self._before: CheckRun | None = None
        self._checking = asyncio.Lock()

    async def run(self, attempt: Attempt) -> Evaluated:
        kind = attempt.bundle.spec.kind
        if kind not in WORKERS:
            raise GreenroomError(f"A {kind} agent cannot take a case with `workspace`.")
        before = await self._first_check()
        started = time.monotonic()
        work = await WORKERS[kind](attempt, self._workspace)
        agent_s = time.monotonic() - started
        if work.files is None or answered(work.outcome).status == "error":
            return Evaluated(work.outcome, agent_s)
        last, checks = await self._last_check(work.files, before)
        attempt.warnings += safeguards.weaknesses(self._workspace, work.files, before, last)
        changed = await asyncio.to_thread(files_changed, self._given, work.files)
        result = WorkspaceResult(
            rounds=work.rounds, files_changed=changed, before=before, check=last
        )
        return Evaluated(work.outcome, agent_s, checks, result)

    async def _first_check(self) -> CheckRun:
        async with self._checking:
            if self._before is None:
                async with await open_sandbox(overlaid(self._given, self._hidden)) as sandbox:
                    self._before = await run_check(sandbox, self._workspace.check, self._timeout_s)
            return self._before

    async def _last_check(self, left: Tree, before: CheckRun) -> tuple[CheckRun, list[Check]]:
        workspace, copy = self._workspace, overlaid(left, self._hidden)
        async with await open_sandbox(copy) as sandbox:
            additions = await forbidden_additions(workspace, copy, sandbox)
            last = await run_check(sandbox, workspace.check, self._timeout_s)
            return last, [
                safeguards.untouched(workspace, left),
                safeguards.nothing_planted(additions),
                await safeguards.untouched_by_check(workspace, copy, sandbox),
                safeguards.check_passed(workspace, before, last),
            ]
