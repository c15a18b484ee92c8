"""The one scheduler of trials, for a run in the terminal and for one at a worker."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from greenroom.amounts import exact_money
from greenroom.evals.case import CaseRun
from greenroom.evals.context import CONCURRENCY
from greenroom.evals.results import CaseResult, Trial


class TrialKey(NamedTuple):
    place: int  # of its case in the run
    baseline: bool
    number: int  # among its case's repeats, from 0


@dataclass(frozen=True)
class OpenCase:
    """A case that has been reached and has not ended."""

    place: int
    own: CaseRun
    baseline: CaseRun | None = None

    @property
    def sides(self) -> Mapping[bool, CaseRun]:
        return {False: self.own} | ({True: self.baseline} if self.baseline else {})

    def missing(self) -> list[TrialKey]:
        """Lists the trials to run. The sides take turns, so that both meet the same conditions."""
        keys = (TrialKey(self.place, b, n) for b, run in self.sides.items() for n in run.missing())
        return sorted(keys, key=lambda key: key.number)


class Ledger(ABC):
    """Keeps what a run finds, as it is found."""

    async def attempt(self, run: Callable[[], Awaitable[Trial]]) -> Trial:
        """Goes around each trial. It may hold the trial back, or repeat it."""
        return await run()

    @abstractmethod
    def tried(self, key: TrialKey, trial: Trial, case: OpenCase) -> None: ...

    @abstractmethod
    def ended(self, place: int, result: CaseResult, baseline: CaseResult | None) -> None: ...

    @abstractmethod
    def dropped(self, case: OpenCase) -> None:
        """Takes a case that the run stopped in before it had a verdict."""


@dataclass
class CostCap:
    """Says when a run may start no more trials. Those in flight still end, and count."""

    most_usd: float | None = None
    spent_usd: float = 0.0
    unpriced: str = ""  # says whose price is unknown

    def count(self, trial: Trial, model: str) -> None:
        self.spent_usd += trial.priced_usd
        if self.most_usd is not None and trial.cost_usd is None:
            whose = "The judge's model" if trial.usage.cost_usd is not None else model
            self.unpriced = (
                f"{whose} has no known price, or calls a model that has none, so the limit on cost "
                "cannot be kept. Set the connection's prices, or run with no limit."
            )

    @property
    def reached(self) -> str:
        """Returns the reason to stop, if there is one."""
        if self.most_usd is not None and self.spent_usd >= self.most_usd:
            return f"The run stopped at its limit on cost, {exact_money(self.most_usd)}."
        return self.unpriced


async def run_trials(
    cases: Iterable[OpenCase], ledger: Ledger, cap: CostCap, at_once: int = CONCURRENCY
) -> str:
    """Runs the trials that the cases lack, and returns why it stopped short, if it did.

    A case is taken from `cases` only when a slot is free for it, and is dropped as it ends.
    """
    stopped = ""
    begun: dict[int, OpenCase] = {}

    def end(case: OpenCase) -> None:
        del begun[case.place]
        if result := case.own.result():
            ledger.ended(case.place, result, case.baseline.result() if case.baseline else None)
        else:
            ledger.dropped(case)

    def turns() -> Iterator[TrialKey | None]:
        """Yields None for a case with nothing to run, so that many of them do not hold the loop."""
        nonlocal stopped
        for case in cases:
            begun[case.place] = case
            if not (keys := case.missing()):
                end(case)
                yield None
            for key in keys:
                if stopped := cap.reached:
                    return
                yield key

    async def fill_slot(shared: Iterator[TrialKey | None]) -> None:
        for key in shared:
            if key:
                case = begun[key.place]
                run = case.sides[key.baseline]
                trial = await ledger.attempt(partial(run.try_once, key.number))
                run.trials[key.number] = trial
                cap.count(trial, run.model)
                ledger.tried(key, trial, case)
                if not case.missing():
                    end(case)
            await asyncio.sleep(0)  # A trial of the mock may never have to wait.

    shared = turns()
    async with asyncio.TaskGroup() as group:
        for _ in range(at_once):
            group.create_task(fill_slot(shared))
    for case in list(begun.values()):
        end(case)
    return stopped
