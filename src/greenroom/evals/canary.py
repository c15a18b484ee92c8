"""Whether a canary is worse than production, by a test that may be looked at after every run.

A subject is a user or, with no user, a conversation, and its side is drawn by lot. If the sides
behave alike, a subject that fails for the first time is therefore on the canary with a chance of
exactly the canary's percentage, however much it calls and however hard its questions are.

Each first failure settles a fair bet on that side, so the winnings are a martingale. By Ville's
inequality they ever reach 1/a times the stake with a chance of at most a.
"""

from dataclasses import dataclass, field
from math import exp, log
from typing import Literal

from greenroom.evals.comparison import ALPHA, pass_interval

Verdict = Literal["better", "worse", "inconclusive"]

# The stake is spread over these guesses of how many times as often one side fails.
_RATIOS = (1.5, 2.5, 4, 8, 32)
# A heavy user fails sometime on either side. So some bets take only a failure within this many
# of a subject's scores. Others take a late one too, as a fault may show only deep in a chat.
_HORIZONS = (1, 4, 16, None)
_BETS = [(ratio, horizon) for ratio in _RATIOS for horizon in _HORIZONS]


@dataclass(frozen=True, slots=True)
class FirstFailure:
    on_canary: bool
    percent: int  # the canary's, when the run was routed
    place: int  # among its subject's scores, from 1


@dataclass(slots=True)
class Scores:
    """Holds what one signal has said of one subject. Lists have production, then the canary."""

    runs: list[int] = field(default_factory=lambda: [0, 0])
    failures: list[int] = field(default_factory=lambda: [0, 0])
    first_failure: FirstFailure | None = None


@dataclass(slots=True)
class Rate:
    """Holds one side's pass rate: the mean of its subjects' own, so that each counts once."""

    subjects: int = 0
    runs: int = 0
    failures: int = 0
    passes: float = 0.0  # the sum of the subjects' rates

    @property
    def mean(self) -> float | None:
        return round(self.passes / self.subjects, 9) if self.subjects else None

    @property
    def interval(self) -> tuple[float, float] | None:
        mean = self.mean
        return None if mean is None else pass_interval(mean * self.subjects, self.subjects)

    def add(self, runs: int, failures: int, sign: int) -> None:
        """Adds one subject or, with a `sign` of -1, takes it out."""
        if runs:
            self.subjects += sign
            self.runs += sign * runs
            self.failures += sign * failures
            self.passes += sign * (1 - failures / runs)


@dataclass(slots=True)
class Bets:
    """Holds the winnings of the bets that one side fails more often."""

    logs: list[float] = field(default_factory=lambda: [0.0] * len(_BETS))
    winnings: float = 1.0

    def settle(self, chance: float, hit: bool, place: int, sign: int) -> None:
        """Settles a first failure, which had that `chance` to `hit` the side, or takes it back."""
        for index, (ratio, horizon) in enumerate(_BETS):
            if horizon is None or place <= horizon:
                self.logs[index] += sign * log((ratio if hit else 1) / (1 + chance * (ratio - 1)))
        self.winnings = sum(exp(min(each, 100)) for each in self.logs) / len(_BETS)


@dataclass(slots=True)
class Signal:
    """Compares the sides by errors, by one monitor or by feedback. Its size is fixed."""

    production: Rate = field(default_factory=Rate)
    canary: Rate = field(default_factory=Rate)
    worse: Bets = field(default_factory=Bets)
    better: Bets = field(default_factory=Bets)

    def count(self, scores: Scores, on_canary: bool, percent: int, passed: bool) -> None:
        """Counts one score, here and in its subject's `scores`."""
        self._change(scores, on_canary, passed, 1)
        if not (passed or scores.first_failure):
            scores.first_failure = FirstFailure(on_canary, percent, sum(scores.runs))
            self._settle(scores.first_failure, 1)

    def retract(self, scores: Scores, on_canary: bool, passed: bool) -> None:
        """Takes back a score that was counted, as when feedback is replaced."""
        self._change(scores, on_canary, passed, -1)
        if scores.first_failure and not any(scores.failures):
            self._settle(scores.first_failure, -1)
            scores.first_failure = None

    def verdict(self, signals: int) -> Verdict:
        """Judges the canary. This many `signals` share the chance of a false alarm."""
        worse, better = (each.winnings >= signals / ALPHA for each in (self.worse, self.better))
        if worse or better:
            # A side whose users stay longer, or rate more, has more first failures too.
            canary, production = self.canary.mean, self.production.mean
            if canary is not None and production is not None:
                if worse and canary < production:
                    return "worse"
                if better and canary > production:
                    return "better"
        return "inconclusive"

    def _change(self, scores: Scores, on_canary: bool, passed: bool, sign: int) -> None:
        rate = self.canary if on_canary else self.production
        rate.add(scores.runs[on_canary], scores.failures[on_canary], -1)
        scores.runs[on_canary] += sign
        scores.failures[on_canary] += sign * (not passed)
        rate.add(scores.runs[on_canary], scores.failures[on_canary], 1)

    def _settle(self, failure: FirstFailure, sign: int) -> None:
        chance = failure.percent / 100
        self.worse.settle(chance, failure.on_canary, failure.place, sign)
        self.better.settle(1 - chance, not failure.on_canary, failure.place, sign)


def overall(signals: list[Signal]) -> Verdict:
    """Returns a canary's verdict. One worse signal makes it worse, whatever the others say."""
    verdicts = {signal.verdict(len(signals)) for signal in signals}
    return "worse" if "worse" in verdicts else "better" if "better" in verdicts else "inconclusive"
