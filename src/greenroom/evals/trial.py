"""Runs one trial of a case: asks the agent, and checks what it said and did."""

import logging
import time
from collections.abc import Collection, Sequence

from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.agents.tool_lists import implied_tools
from greenroom.errors import GreenroomError
from greenroom.evals.attempt import Attempt, answered
from greenroom.evals.checks import check_expectations
from greenroom.evals.code.evaluation import CodeEvaluation
from greenroom.evals.context import TrialContext
from greenroom.evals.judge import NO_JUDGE, judge
from greenroom.evals.results import Check, Status, Trial, WorkspaceResult
from greenroom.evals.selection import FallbackCase
from greenroom.policy.names import BUILTIN_TOOLS, CODING_CLIENT_TOOLS
from greenroom.runtime.events import Listener

_log = logging.getLogger(__name__)


class CaseRunner:
    """Runs the trials of one case on one bundle, with `env`'s models and stage's tools.

    `author` is the bundle that the case comes from, if it is another. Its judge does the grading.
    """

    def __init__(
        self,
        bundle: Bundle,
        env: Env,
        case: Case,
        context: TrialContext,
        *,
        author: Bundle | None = None,
    ) -> None:
        self.bundle, self.env, self.case, self.context = bundle, env, case, context
        self.author = author or bundle
        self._tested = bundle.without_fallback(case.place if isinstance(case, FallbackCase) else 0)
        self._evaluation = None
        if case.workspace:
            repository = bool(bundle.spec.sandbox)
            self._evaluation = CodeEvaluation(case.workspace, case.timeout_s, repository=repository)

    @property
    def model(self) -> str:
        """Names the model that is tested."""
        if chosen := self._tested.model(self.env):
            return f"{chosen[0].name}/{chosen[1]}"
        return "mock" if self._tested.is_mock(self.env) else "remote"

    def reason_not_to_run(self) -> tuple[Status, str] | None:
        """Returns the status and reason of a case that cannot run, before anything is spent."""
        functions = [tool.spec.name for tool in self.context.tools.get(self.bundle.slug, ())]
        return reason_not_to_run(self.bundle, self.env, self.case, self.author, functions)

    async def run_trial(self, listener: Listener | None = None) -> Trial:
        """Runs it once. Whatever goes wrong is in the result."""
        attempt = Attempt(self._tested, self.env, self.case, self.context, listener)
        return await _Trial(attempt, self.author, self._evaluation).run()


class _Trial:
    def __init__(self, attempt: Attempt, author: Bundle, evaluation: CodeEvaluation | None) -> None:
        self._attempt = attempt
        self._author = author
        self._evaluation = evaluation
        self._answer = ""
        self._agent_s = 0.0
        self._checks: list[Check] = []
        self._workspace: WorkspaceResult | None = None

    async def run(self) -> Trial:
        attempt = self._attempt
        try:
            await self._ask()
            await self._grade()
        except Exception as error:  # A fault in one trial must not lose the others.
            _log.debug("%s failed", attempt.case.name, exc_info=True)
            detail = str(error) if isinstance(error, GreenroomError) else repr(error)
            self._checks.append(Check(kind="run", status="error", detail=detail))
        status, detail = _verdict(self._checks)
        return Trial(
            status=status,
            detail=detail,
            answer=self._answer,
            checks=self._checks,
            tools=self._tools(),
            usage=attempt.usage,
            judge_usage=attempt.judge_usage,
            duration_s=round(self._agent_s, 3),
            warnings=list(dict.fromkeys(attempt.warnings)),
            workspace=self._workspace,
            transcript=attempt.transcript(),
        )

    async def _ask(self) -> None:
        if self._evaluation:
            done = await self._evaluation.run(self._attempt)
            self._answer, self._agent_s = done.outcome.text, done.agent_s
            self._checks, self._workspace = [answered(done.outcome), *done.checks], done.result
        else:
            started = time.monotonic()
            outcome = await self._attempt.ask(self._attempt.call)
            self._answer, self._agent_s = outcome.text, time.monotonic() - started
            self._checks = [answered(outcome)]

    async def _grade(self) -> None:
        case = self._attempt.case
        if self._checks[0].status != "passed":
            return
        self._checks += await check_expectations(case, self._answer, self._tools())
        if case.judge and _verdict(self._checks)[0] == "passed":
            verdict = await judge(self._author, self._attempt, self._answer, self._workspace)
            self._checks.append(verdict)
        elif case.judge:
            unasked = "The judge was not asked, as another check had not passed."
            self._checks.append(Check(kind="judge", status="skipped", detail=unasked))

    def _tools(self) -> list[str]:
        return [call.name for call, _ in self._attempt.calls()]


def _verdict(checks: Sequence[Check]) -> tuple[Status, str]:
    """A failure stands, whatever else could not be checked."""
    adverse: tuple[Status, ...] = ("failed", "error")
    for status in adverse:
        if reasons := [check.detail for check in checks if check.status == status]:
            return status, " ".join(reasons)
    return "passed", checks[-1].detail


def reason_not_to_run(
    bundle: Bundle, env: Env, case: Case, author: Bundle, more_tools: Collection[str] = ()
) -> tuple[Status, str] | None:
    """Returns the status and reason of a case that cannot run, before anything is spent."""
    content = (case.expect_contains, case.expect_not_contains, case.expect_regex, case.judge)
    if bundle.is_mock(env):
        if any(content) or case.expect_tools or case.workspace:
            return "skipped", "The agent has no model: it is the mock, which only echoes."
        return None
    if case.judge and not author.judge():
        return "error", NO_JUDGE
    # A misspelt stub would let the real tool run.
    if case.stubs and (known := _tool_names(author, case)) is not None:
        for name in case.stubs:
            if name not in (*known, *more_tools):
                return "error", f"It has no tool '{name}' to stub.{did_you_mean(name, known)}"
    return None


def _tool_names(bundle: Bundle, case: Case) -> list[str] | None:
    """None when an MCP server may bring more."""
    names = list(CODING_CLIENT_TOOLS) if case.workspace and not bundle.spec.sandbox else []
    for each in bundle.walk():
        if each.spec.mcps:
            return None
        names += [tool.name for tool in (*each.spec.tools, *each.http_tools("stage"))]
        names += BUILTIN_TOOLS if each.spec.sandbox else ()
        names += implied_tools(each.spec.sub_agents, memory=bool(each.spec.memory))
    return names
