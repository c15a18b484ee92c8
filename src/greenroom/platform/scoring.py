"""Has monitors score production's runs, behind their answers and within bounds."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from greenroom.agents.spec.monitors import Monitor
from greenroom.evals.calls import calls_in
from greenroom.evals.judge import Evidence, JudgeModel
from greenroom.evals.monitors import score
from greenroom.evals.results import Check
from greenroom.platform.metering.conversation import Conversation
from greenroom.platform.metering.meter import FinishedRun, Meter
from greenroom.platform.storage.types import now
from greenroom.platform.telemetry.metrics import Metrics
from greenroom.runtime import events
from greenroom.runtime.call import Call
from greenroom.runtime.events import Event
from greenroom.runtime.history import clip
from greenroom.runtime.served.runner import Runner

DELAY_S = 0.02  # in which the answer leaves
DRAIN_S = 10.0  # at a shutdown, for the runs that still wait
JUDGED_AT_ONCE = 16  # runs of one agent
MAX_WAITING = 1000  # runs of one agent, for its judge and again for its other monitors
MAX_REASON = 2000

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Lane:
    slots: asyncio.Semaphore
    tasks: set[asyncio.Task[None]] = field(default_factory=set)


class Scorer:
    """Scores the runs of one process. Each agent's judge has a lane, and holds up nothing else."""

    def __init__(self, runner: Runner, meter: Meter, metrics: Metrics) -> None:
        self._runner, self._meter, self._metrics = runner, meter, metrics
        self._lanes: dict[tuple[str, bool], _Lane] = {}

    @property
    def backlog(self) -> int:
        return sum(len(lane.tasks) for lane in self._lanes.values())

    def offer(self, run: FinishedRun) -> None:
        """Queues a run that has an answer for the monitors that sample it."""
        row = run.record.run
        lot = int(row["id"][-8:], 16) / 16**8  # An id is random, and the same in every process.
        monitors = [each for each in run.monitored_by.spec.monitors if lot < each.sample]
        if monitors and run.outcome.status in ("done", "limit") and not row["failed"]:
            for judged in {bool(each.judge) for each in monitors}:
                self._queue(run, [each for each in monitors if bool(each.judge) == judged], judged)

    async def aclose(self) -> None:
        """Scores what still waits, and drops what that takes too long for."""
        if tasks := [task for lane in self._lanes.values() for task in lane.tasks]:
            _, late = await asyncio.wait(tasks, timeout=DRAIN_S)
            for task in late:
                task.cancel()
            if late:
                await asyncio.wait(late)
                log.warning("Some runs were not scored in time.", extra={"runs": len(late)})

    def _queue(self, run: FinishedRun, monitors: Sequence[Monitor], judged: bool) -> None:
        agent = run.monitored_by.slug
        if (lane := self._lanes.get((agent, judged))) is None:
            # The other checks take turns, or a slow regex could use up the process's threads.
            slots = asyncio.Semaphore(JUDGED_AT_ONCE if judged else 1)
            lane = self._lanes[agent, judged] = _Lane(slots)
        if len(lane.tasks) >= MAX_WAITING:
            self._metrics.count_verdicts(agent, ["dropped"] * len(monitors))
            return
        lane.tasks.add(task := asyncio.create_task(self._score(lane, run, monitors)))
        task.add_done_callback(lane.tasks.discard)

    async def _score(self, lane: _Lane, run: FinishedRun, monitors: Sequence[Monitor]) -> None:
        await asyncio.sleep(DELAY_S)
        try:
            evidence = evidence_of(run)
            # While it waits, it holds no images, files or long history.
            run = replace(run, call=Call(()), log=(), record=replace(run.record, trace={}))
            async with lane.slots:
                judge = self._judge_of(run) if monitors[0].judge else None
                verdicts = await score(monitors, evidence, judge)
        except Exception as error:
            # Only its type, as its message may quote the run.
            broken = f"An internal error ended the scoring: {type(error).__name__}."
            log.error(broken, extra={"run": run.record.run["id"]})
            verdict = Check(kind="run", status="error", detail=broken)
            verdicts = {monitor.name: verdict for monitor in monitors}
        self._keep(run, verdicts)

    def _judge_of(self, run: FinishedRun) -> JudgeModel | None:
        row = run.record.run

        def hear(event: Event) -> None:
            match event:
                case events.UsageReported(model, usage):
                    self._meter.book(run, model, usage)
                    self._metrics.count_judge(row["agent"], event)
                case events.RunFinished(outcome) if outcome.status in ("error", "limit"):
                    # Not its reason, in which a provider may quote the run.
                    cause = outcome.failure or outcome.limit
                    fields = {"run": row["id"], "agent": row["agent"], "cause": cause}
                    log.warning("A monitor's judge did not answer.", extra=fields)

        return JudgeModel.of(run.monitored_by, self._runner, row["key_id"], hear)

    def _keep(self, run: FinishedRun, verdicts: dict[str, Check]) -> None:
        shared = {"id": run.record.run["id"], "bundle": run.monitored_by.hash, "at": now()}
        rows = [
            shared
            | {"monitor": name, "status": verdict.status, "kind": verdict.kind}
            | {"reason": clip(verdict.detail, MAX_REASON) if run.keeps_text else None}
            for name, verdict in verdicts.items()
        ]
        self._meter.add_verdicts(rows)
        self._metrics.count_verdicts(run.monitored_by.slug, [v.status for v in verdicts.values()])


def evidence_of(run: FinishedRun) -> Evidence:
    """Reads a run for its monitors. A job's calls count from before a wait or a crash too."""
    earlier = run.call.durability.earlier if run.call.durability else ()
    whole = [*earlier, *run.log]
    asked = max((n for n, event in enumerate(whole, 1) if _is_from_caller(event)), default=0)
    answered = max((n for n, event in enumerate(earlier, 1) if _ends_a_run(event)), default=0)
    given = Conversation.of(replace(run.call, durability=None), whole[:asked]).messages
    return Evidence.of(given, calls_in(whole[answered:]), run.outcome.text)


def _is_from_caller(event: Event) -> bool:
    match event:
        case events.MessageAdded(message, task=None):
            return message.role == "user" and not message.automatic
        case events.HistoryReplaced(cause="fork", task=None):
            return True
    return False


def _ends_a_run(event: Event) -> bool:
    return event.type == "run_finished" and not event.task and event.outcome.status != "waiting"
