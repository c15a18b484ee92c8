"""A code evaluation: a check, the agent's work, and the check again. Each has its own sandbox."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from greenroom.agents.spec.cases import CaseWorkspace
from greenroom.errors import GreenroomError
from greenroom.evals.attempt import Attempt, answered, rounds_of
from greenroom.evals.code import safeguards
from greenroom.evals.code.additions import forbidden_additions
from greenroom.evals.code.changes import Tree, files_changed, overlaid, tree_of
from greenroom.evals.code.check import run_check
from greenroom.evals.code.fixture import Fixture, make_fixture
from greenroom.evals.code.given_tests import GivenTests
from greenroom.evals.code.set_up import SetUpProject, needs_set_up
from greenroom.evals.results import Check, CheckRun, WorkspaceResult
from greenroom.runtime.events import Outcome
from greenroom.runtime.served.host import taken_client_tools
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.sandbox import Sandbox

Project = Fixture | SetUpProject


@dataclass(frozen=True)
class Evaluated:
    outcome: Outcome
    agent_s: float
    checks: Sequence[Check] = ()
    result: WorkspaceResult | None = None


class CodeEvaluation:
    """Runs the trials of one case, which share its fixture and its first check."""

    def __init__(
        self, workspace: CaseWorkspace, timeout_s: float, *, repository: bool = False
    ) -> None:
        """Sets up the case. With `repository`, even plain `files` start as a git repository."""
        self._workspace = workspace
        self._timeout_s = timeout_s
        self._repository = repository
        self._hidden = tree_of(workspace.hidden)
        self._start: tuple[Project, CheckRun | None] | GreenroomError | None = None
        self._starting = asyncio.Lock()

    async def run(self, attempt: Attempt) -> Evaluated:
        workspace, kind = self._workspace, attempt.bundle.spec.kind
        if kind == "remote":
            raise GreenroomError(f"A {kind} agent cannot take a case with `workspace`.")
        fixture, before = await self._started(attempt)
        started = time.monotonic()
        work = await work_on(attempt, workspace, fixture)
        agent_s = time.monotonic() - started
        if work.files is None or answered(work.outcome).status == "error":
            return Evaluated(work.outcome, agent_s)
        given, left = fixture.files, work.files
        if before:
            last, checks = await self._last_checks(attempt, fixture, left, before)
        else:
            last = None
            checks = [safeguards.untouched(workspace, given, left)] if workspace.protected else []
        changed = await asyncio.to_thread(files_changed, given, left)
        result = WorkspaceResult(
            rounds=work.rounds, files_changed=changed, before=before, check=last
        )
        return Evaluated(work.outcome, agent_s, checks, result)

    async def _started(self, attempt: Attempt) -> tuple[Project, CheckRun | None]:
        async with self._starting:
            if self._start is None:
                try:
                    made = await self._make(attempt)
                    self._start = made, await self._first_check(attempt, made)
                except SandboxError:
                    raise  # the next trial may have better luck
                except GreenroomError as error:
                    self._start = error
        if isinstance(self._start, GreenroomError):
            raise self._start
        return self._start

    async def _make(self, attempt: Attempt) -> Project:
        if needs_set_up(attempt.bundle, self._workspace):
            return await SetUpProject.make(attempt, self._workspace)
        store = attempt.context.runner.files
        return await make_fixture(self._workspace, store, repository=self._repository)

    async def _first_check(self, attempt: Attempt, project: Project) -> CheckRun | None:
        if not self._workspace.check:
            return None
        async with project.holding(attempt, overlaid(project.files, self._hidden)) as sandbox:
            return await run_check(sandbox, self._workspace.check, self._timeout_s)

    async def _last_checks(
        self, attempt: Attempt, project: Project, left: Tree, before: CheckRun
    ) -> tuple[CheckRun, list[Check]]:
        """Checks the agent's files. If it worked on the tests, a pass must hold without that."""
        workspace, given = self._workspace, project.files
        known, copy = {**given, **self._hidden}, overlaid(left, self._hidden)
        guarded = {path: given[path] for path in workspace.protected} | self._hidden
        tests = await asyncio.to_thread(GivenTests, workspace, known, before.counts)
        watched = guarded | tests.files
        async with project.holding(attempt, copy) as sandbox:
            additions = await forbidden_additions(workspace, known, copy, sandbox)
            last = await run_check(sandbox, workspace.check, self._timeout_s)
            intact = await safeguards.untouched_by_check(watched, copy, sandbox)
        undone = tests.undo(copy, last.counts.files if last.counts else ())
        passed = safeguards.check_passed(guarded, before, last, may_skip=undone is not None)
        safe = [safeguards.untouched(workspace, given, left), safeguards.nothing_planted(additions)]
        attempt.warnings += safeguards.weaknesses(guarded, given, left, before, last)
        attempt.warnings += (
            f"It changed {path}, which holds tests and is not protected."
            for path in tests.unguarded_changes(copy)
        )
        if not undone or any(check.status != "passed" for check in (*safe, intact, passed)):
            return last, [*safe, intact, passed]
        async with project.holding(attempt, undone.files) as sandbox:
            again = await run_check(sandbox, workspace.check, self._timeout_s, undone.new)
            intact = await safeguards.untouched_by_check(watched, undone.files, sandbox)
        alone = safeguards.given_tests_passed(watched, before, again, undone.paths)
        checks = [*safe, intact, alone, passed]
        if alone.status != "passed":
            return again, checks
        if again.exit_code and tests.files:
            attempt.warnings.append(
                f"Without its work on the tests, the check exits with {again.exit_code}, although "
                "no test fails. Make sure that the check is meant to ask for new tests."
            )
        return last, checks


@dataclass(frozen=True)
class Work:
    outcome: Outcome
    files: Tree | None  # as it left them. None when they are lost, and the outcome says why.
    rounds: int


async def work_on(attempt: Attempt, workspace: CaseWorkspace, fixture: Project) -> Work:
    """Runs the agent on the fixture, within the case's limits."""
    spec, lost = attempt.bundle.spec, ""
    left: Tree | None = fixture.files

    async def collect(sandbox: Sandbox) -> None:
        nonlocal left, lost
        try:
            left = await fixture.snapshot(sandbox)
        except SandboxError as error:
            left, lost = None, str(error)

    stands_in = spec.kind == "chat" and not spec.sandbox
    if (
        stands_in
        and workspace.check
        and not taken_client_tools(spec, ["write_file", "run_command"])
    ):
        attempt.warnings.append(
            "The agent cannot change a file: its tool list, its mode or `llm.client_tools` "
            "keeps both write_file and run_command from it."
        )
    bounded = "max_rounds" in workspace.model_fields_set or not spec.sandbox
    call = replace(
        attempt.call,
        workspace=replace(fixture.start, coding_tools=stands_in, collect=collect, in_test=True),
        max_turns=workspace.max_rounds + 1 if bounded else None,  # The last is its answer.
    )
    outcome: Outcome = await attempt.ask(call)
    rounds = rounds_of(outcome)
    if outcome.limit == "turns" and bounded and rounds > workspace.max_rounds:
        rounds = workspace.max_rounds
        outcome = replace(outcome, reason=f"the limit of {rounds} rounds was reached")
    rounds += attempt.earlier_rounds
    return Work(Outcome("limit", outcome.text, lost) if lost else outcome, left, rounds)
