"""The running totals of a test run, from which its verdict is drawn. No result is kept."""

from collections import Counter
from collections.abc import Iterable

from greenroom.evals.results import (
    LOST,
    STATUSES,
    CaseResult,
    Comparison,
    DatasetRate,
    SinceProduction,
    Summary,
    Trial,
)
from greenroom.evals.selection import Selection
from greenroom.models.usage import Usage


class Tally:
    def __init__(self, *, replayed: bool = False) -> None:
        self._replayed = replayed
        self._total = 0
        self._counts = Counter[str]()
        self._usage = Usage()
        self._agents: dict[str, None] = {}
        self._models: dict[str, None] = {}
        self._repeated = False
        self._datasets: dict[tuple[str, str], DatasetRate] = {}
        self._lost_alone = False  # a case that is in no dataset

    def expect(self, agent: str, cases: int, datasets: Iterable[DatasetRate] = ()) -> None:
        """Takes note of an agent's cases, before their results are added."""
        self._total += cases
        self._agents[agent] = None
        for each in datasets:
            self._datasets[agent, each.name] = each.model_copy(update={"passed": 0, "failed": 0})

    def add(self, result: CaseResult) -> None:
        self._counts[result.status] += 1
        self._usage += result.usage
        self._repeated |= result.repeat > 1
        if result.model:
            self._models[result.model] = None
        if dataset := self._datasets.get((result.agent, result.dataset)):
            dataset.passed += result.status == "passed"
            dataset.failed += result.status in LOST
        else:
            self._lost_alone |= result.status in LOST

    def add_undecided(self, trials: Iterable[Trial]) -> None:
        """Counts what was spent on cases that never came to a verdict."""
        for trial in trials:
            self._usage += trial.usage + trial.judge_usage

    @property
    def failed(self) -> bool:
        """Says whether the run has failed, whatever its other cases would do."""
        return self._lost_alone or self._missed or self._unreplayed

    @property
    def _missed(self) -> bool:
        return any(each.missed for each in self._datasets.values())

    @property
    def _unreplayed(self) -> bool:
        """Says whether a replay had an error.

        A pass rate allows for a model's misses. It must not hide a recording that is stale.
        """
        return self._replayed and self._counts["error"] > 0

    def summary(
        self,
        *,
        warnings: Iterable[str] = (),
        duration_s: float = 0.0,
        comparisons: Iterable[Comparison] = (),
        since_production: Iterable[SinceProduction] = (),
        stopped: str = "",
    ) -> Summary:
        """Sums the run up. One that was `stopped`, or that lacks a case, is never a pass."""
        counts, left = self._counts, self._total - self._counts.total()
        words = {"error": "errors"} if counts["error"] > 1 else {}
        parts = [f"{counts[s]} {words.get(s, s)}" for s in STATUSES if counts[s]]
        parts += [f"{left} not run"] if stopped and left else []
        rates = [each.label for each in self._datasets.values() if each.is_telling]
        if self._unreplayed and not (self._lost_alone or self._missed):
            rates.append("a replay allows no error")
        return Summary(
            status="failed" if self.failed or stopped or left > 0 else "passed",
            summary="; ".join(filter(None, [", ".join(parts), *rates])),
            total=self._total,
            counts={status: counts[status] for status in STATUSES},
            agents=list(self._agents),
            model_names=list(self._models),
            repeated=self._repeated,
            datasets=list(self._datasets.values()),
            since_production=list(since_production),
            replayed=self._replayed,
            stopped=stopped,
            warnings=list(dict.fromkeys(filter(None, [*warnings, stopped]))),
            usage=self._usage,
            cost_usd=self._usage.cost_usd,
            duration_s=round(duration_s, 3),
            comparisons=list(comparisons),
        )


def rates_of(agent: str, cases: Selection) -> list[DatasetRate]:
    """Returns what is asked of each dataset, with nothing counted yet."""
    return [
        DatasetRate(
            agent=agent,
            name=name,
            cases=quota.cases,
            min_pass_rate=quota.min_pass_rate,
            may_fail=quota.may_fail,
        )
        for name, quota in cases.quotas.items()
    ]
