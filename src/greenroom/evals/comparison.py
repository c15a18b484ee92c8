"""Whether one agent is better than another, and what a handful of noisy runs can show."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import Literal

from greenroom.evals.results import CaseResult, Change, Comparison, PairedCase, Trial

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


class Pairing:
    """Compares two agents' results as they come. A case's nth trials make a pair."""

    def __init__(self, agent: str, against: str) -> None:
        self._agent, self._against = agent, against
        self._cases: dict[int, tuple[str, int, int, int]] = {}
        self._pairs = self._wins = self._losses = self._left_out = 0
        self._cause = ""  # of the first case with no verdict
        self._passes, self._cost, self._duration = _Sums(), _Sums(), _Sums()

    def add(self, place: int, result: CaseResult, baseline: CaseResult) -> None:
        # An outage says nothing of either agent. A case that never ran has no trials.
        both = zip(baseline.trials, result.trials, strict=False)
        pairs = [pair for pair in both if all(trial.status != "error" for trial in pair)]
        for before, after in pairs:
            self._wins += _passed(after) and not _passed(before)
            self._losses += _passed(before) and not _passed(after)
            self._passes.add(_passed(before), _passed(after))
            self._cost.add(before.usage.cost_usd, after.usage.cost_usd)
            self._duration.add(before.duration_s, after.duration_s)
        self._pairs += len(pairs)
        self._left_out += result.repeat - len(pairs)
        was, now = (sum(_passed(pair[side]) for pair in pairs) for side in (0, 1))
        self._cases[place] = result.name, len(pairs), was, now
        for case in (baseline, result):
            if case.status in ("error", "skipped") and case.detail:
                self._cause = self._cause or f" {case.detail}"

    def comparison(self) -> Comparison:
        wins, losses, pairs = self._wins, self._losses, self._pairs
        p_value = paired_p_value(wins, losses)
        verdict: Literal["better", "worse", "inconclusive"] = (
            "inconclusive" if p_value >= ALPHA else "better" if wins > losses else "worse"
        )
        chance = f"p = {p_value:.3f}" if p_value >= 0.001 else "p < 0.001"
        summary = f"{wins} won and {losses} lost, of {pairs} paired ({chance})."
        if self._left_out:
            summary += f" {self._left_out} left out, with no verdict on one side.{self._cause}"
        return Comparison(
            agent=self._agent,
            against=self._against,
            verdict=verdict,
            summary=summary,
            p_value=p_value,
            pairs=pairs,
            left_out=self._left_out,
            wins=wins,
            losses=losses,
            pass_rate=self._passes.means(pairs),
            cost_usd=self._cost.means(pairs),
            duration_s=self._duration.means(pairs),
            cases=[
                PairedCase(name=name, pairs=paired, before=before, after=after)
                for _, (name, paired, before, after) in sorted(self._cases.items())
            ],
        )


@dataclass
class _Sums:
    """A side's sum is unknown once one of its values is."""

    before: float | None = 0.0
    after: float | None = 0.0

    def add(self, before: float | None, after: float | None) -> None:
        self.before = None if self.before is None or before is None else self.before + before
        self.after = None if self.after is None or after is None else self.after + after

    def means(self, count: int) -> Change:
        before, after = (
            total / count if count and total is not None else None
            for total in (self.before, self.after)
        )
        return Change(before=before, after=after)


def _passed(trial: Trial) -> bool:
    return trial.status == "passed"


def pass_interval(passes: float, runs: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval, which stays sensible with few runs, or when all pass."""
    centre = (passes + _Z**2 / 2) / (runs + _Z**2)
    spread = _Z * sqrt(passes * (runs - passes) / runs + _Z**2 / 4) / (runs + _Z**2)
    return round(max(0.0, centre - spread), 4), round(min(1.0, centre + spread), 4)


def paired_p_value(wins: int, losses: int) -> float:
    """Runs McNemar's exact test, two-sided: between like agents, a disagreement is a coin toss."""
    tosses = wins + losses
    ways = as_uneven = 1
    for heads in range(min(wins, losses)):  # Each from the last, as there may be thousands.
        ways = ways * (tosses - heads) // (heads + 1)
        as_uneven += ways
    return min(1.0, 2 * as_uneven / (1 << tosses))
