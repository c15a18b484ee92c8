"""Tests an agent on production's recent conversations.

It runs within its request, so users' text is stored nowhere else, and the gate never hears of it.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractContextManager, aclosing
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field, ValidationError

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.fields import NUMERIC, as_new
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.monitors import Monitor
from greenroom.evals.context import TrialContext
from greenroom.evals.judge import NO_JUDGE
from greenroom.evals.tool_names import ToolNames
from greenroom.evals.traffic import Recorded, run_traffic
from greenroom.evals.traffic_report import TrafficReport, TrafficResult
from greenroom.models.usage import Usage
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.shapes import Input
from greenroom.platform.errors import Conflict
from greenroom.platform.metering.conversation import conversation_in
from greenroom.platform.registry.bundles import freeze_current, require_rights_over
from greenroom.platform.releases.conversation_case import NoCase, case_of, evidence_of, last_prompt
from greenroom.platform.releases.since_production import last_released
from greenroom.platform.releases.testing import MaxCost
from greenroom.platform.releases.trial_meter import metered_trial
from greenroom.platform.runs.calls import MeteredRun, admit
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.work_table import Row, WorkEvent
from greenroom.platform.storage.tables import agents, releases, run_texts, run_traces, runs
from greenroom.platform.storage.types import now
from greenroom.runtime.events import Listener
from greenroom.text import counted
from greenroom.threads import in_thread

MOST_CONVERSATIONS = 1000
HOW_TO_KEEP_TEXT = "Production keeps text once an admin has run `greenroom runs text on {slug}`."
_PAGE = 50
_MOST_PASSED_OVER = 1000


class TrafficOrder(Input):
    conversations: Annotated[int, Field(ge=1, le=MOST_CONVERSATIONS), NUMERIC]
    """How many of production's latest answers to compare."""
    models: Env = "stage"
    """Whose model and connection answer."""
    max_cost_usd: MaxCost | None = None
    """Starts no more conversations once this much is spent."""


@dataclass(frozen=True)
class _Plan:
    report: TrafficReport
    candidate: Bundle
    monitors: list[Monitor]
    latest: Sequence[str]  # the runs that have their text
    traffic: list[Recorded]


async def compare_on_traffic(actor: Actor, slug: str, order: TrafficOrder) -> TrafficReport:
    """Runs the current version on recent conversations of production, with no live call of a tool.

    Nothing is staged, and it is no evidence for the gate. It ends when its caller leaves.
    """
    async with aclosing(compare_in_steps(actor, slug, order)) as steps:
        *_, (_, report) = [step async for step in steps]
    return TrafficReport.model_validate(report)


async def compare_in_steps(
    actor: Actor, slug: str, order: TrafficOrder
) -> AsyncGenerator[WorkEvent]:
    """Streams `run` at first, `answer` for each conversation, and the report as `done`."""
    plan = await _with_traffic(actor, await _plan(actor, slug, order), order.conversations)
    await admit(actor, slug)
    await _audit(actor, report := plan.report)
    yield "run", report.document()
    live = Live(plan.candidate, "stage", report.version, now(), keeps_text=False)

    def meter(bundle: Bundle, models: Env, case: Case) -> AbstractContextManager[Listener]:
        return metered_trial(MeteredRun(actor, live, "traffic"), models, case)

    context = TrialContext(actor.platform.runner, meter=meter, caller=actor.caller.key_id)
    ended = asyncio.Queue[TrafficResult | None]()
    given = plan.candidate, plan.monitors, plan.traffic, context, order.max_cost_usd
    work = asyncio.create_task(run_traffic(report, *given, ended.put_nowait))
    work.add_done_callback(lambda work: ended.put_nowait(None))
    try:
        while result := await ended.get():
            yield "answer", {"run": result.run, "status": result.status, "changed": result.changed}
        work.result()
    finally:
        work.cancel()
    yield "done", report.document()


@changes("user")
def _audit(tx: Tx, report: TrafficReport) -> None:
    tx.audit("test.traffic", report.agent, bundle=report.bundle, conversations=len(report.runs))


@reads("user", after_metering=True)
def _plan(tx: Tx, slug: str, order: TrafficOrder) -> _Plan:
    candidate, version = freeze_current(tx, slug)
    require_rights_over(tx, candidate)
    _require_containable(candidate, order.models)
    monitors, warnings = _monitors(tx.db, candidate)
    if not (latest := _with_text(tx.db, slug, order.conversations + _MOST_PASSED_OVER)):
        raise Conflict(_why_none(tx.db, slug))
    if order.models == "stage" and candidate.prod_differs():
        warnings.append("Stage's model answers, and is not production's. --prod uses that.")
    report = TrafficReport(
        agent=slug,
        version=version,
        bundle=candidate.hash,
        models=order.models,
        runs=[],
        warnings=warnings,
    )
    return _Plan(report, candidate, monitors, latest, [])


def _require_containable(candidate: Bundle, models: Env) -> None:
    """Refuses an agent that could act by a way that no stub stands in."""
    slug, kind = candidate.slug, candidate.spec.kind
    instead = "Save conversations as cases with `greenroom runs to-test`, or use a canary."
    if kind != "chat":
        raise Conflict(f"'{slug}' is a {kind} agent, whose tools a test cannot stop. {instead}")
    for each in candidate.walk():
        if (sandbox := each.spec.sandbox_settings) and sandbox.network and each.spec.kind == "chat":
            raise Conflict(
                f"'{each.slug}' has `sandbox.network`, by which its set-up and skills could write "
                f"to production. {instead}"
            )
    if candidate.is_mock(models):
        raise Conflict(f"'{slug}' has no model on {models}: it is the mock, which only echoes.")


def _monitors(db: sa.Connection, candidate: Bundle) -> tuple[list[Monitor], list[str]]:
    """Returns the candidate's monitors, with those of production that it has dropped."""
    released = last_released(db, candidate.slug)
    every = (*(released[0].spec.monitors if released else ()), *candidate.spec.monitors)
    monitors, warnings = [], []
    for monitor in {each.name: each for each in every}.values():
        if monitor.expect_approvals:
            warnings.append(f"{monitor.name} is left out: a run's text has no record of approvals.")
        elif monitor.judge and not candidate.judge():
            warnings.append(f"{monitor.name} is left out. {NO_JUDGE}")
        else:
            monitors.append(monitor)
    if not monitors:
        warnings.append("With no `monitors`, the verdict says only whether the agent answers.")
    return monitors, warnings


def _answered(slug: str) -> sa.Select[Any]:
    """Selects the runs that production answered. A canary's count only once it is promoted."""
    released = sa.select(releases.c.bundle).filter_by(agent=slug)
    agent_id = sa.select(agents.c.id).filter_by(slug=slug).scalar_subquery()
    done = sa.select(runs.c.id).filter_by(agent=agent_id, env="prod", status="done")
    return done.where(runs.c.bundle.in_(released))


def _with_text(db: sa.Connection, slug: str, most: int) -> Sequence[str]:
    latest = _answered(slug).join(run_texts, run_texts.c.id == runs.c.id)
    return db.scalars(latest.order_by(runs.c.started_at.desc(), runs.c.id).limit(most)).all()


async def _with_traffic(actor: Actor, plan: _Plan, count: int) -> _Plan:
    """Adds the latest runs that can be run again, and says why others were passed over."""
    traffic, passed_over = list[Recorded](), Counter[str]()

    def take(rows: Sequence[Row]) -> None:
        for row in takewhile(lambda _: len(traffic) < count, rows):
            try:
                traffic.append(_recorded(row, plan.candidate))
            except NoCase as error:
                passed_over[str(error)] += 1

    for start in takewhile(lambda _: len(traffic) < count, range(0, len(plan.latest), _PAGE)):
        await in_thread(take, await _whole_runs(actor, plan.latest[start : start + _PAGE]))
    reasons = [f"Passed over {counted(n, 'run')}, as {why}." for why, n in passed_over.items()]
    if not traffic:
        raise Conflict(" ".join(reasons) or f"The runs of '{plan.report.agent}' were just deleted.")
    warnings = [*plan.report.warnings]
    if len(traffic) < count:
        warnings.append(f"Production has only {counted(len(traffic), 'conversation')} to run.")
    found = {"runs": [each.case.name for each in traffic], "warnings": warnings + reasons}
    return replace(plan, report=plan.report.model_copy(update=found), traffic=traffic)


@reads("user")
def _whole_runs(tx: Tx, ids: Sequence[str]) -> Sequence[Row]:
    whole = sa.select(runs, run_traces.c.trace).join(run_traces).where(runs.c.id.in_(ids))
    return tx.db.execute(whole.order_by(runs.c.started_at.desc(), runs.c.id)).all()


def _recorded(row: Row, candidate: Bundle) -> Recorded:
    if (conversation := conversation_in(row.trace)) is None:
        raise NoCase("its text is gone")
    if conversation.images or conversation.files:
        raise NoCase("images and files are not kept")
    fields = case_of(conversation, candidate, has_user=row.user_believed)
    try:
        with as_new():
            case = Case.model_validate(fields | {"name": row.id})
    except ValidationError:
        raise NoCase("its calls or its caller's tools do not fit in a case") from None
    evidence, names = evidence_of(conversation), ToolNames(candidate, case)
    external = {each.slug for each in candidate.walk() if each.spec.kind != "chat"}
    if external:  # These will not run, so what they did and spent is left out on both sides.
        own = [seen for seen in evidence.calls if not seen.task or names.may_have(seen.call.name)]
        evidence = replace(evidence, calls=own)
    # The run's own figures also have its monitors' judges, and its tools' time.
    calls = [s for s in row.trace["steps"] if s["type"] == "model" and s["agent"] not in external]
    spent = (Usage(s["tokens_in"], s["tokens_out"], cost_usd=s["cost_usd"]) for s in calls)
    return Recorded(
        case,
        row.version,
        evidence,
        sum(spent, Usage()),
        sum(step["duration_ms"] for step in calls) / 1000,
        whole=conversation.given <= last_prompt(conversation) + 1,
    )


def _why_none(db: sa.Connection, slug: str) -> str:
    how = HOW_TO_KEEP_TEXT.format(slug=slug)
    if db.scalar(_answered(slug).limit(1)) is None:
        return f"'{slug}' has answered no call in production, so it has no traffic yet. {how}"
    return f"None of the production runs of '{slug}' has its text. {how}"
