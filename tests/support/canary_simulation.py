"""Made-up traffic for a canary's statistics, which are looked at after every run."""

import random
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, count, islice

from greenroom.evals.canary import Scores, Signal, overall

# Each signal's share of runs that it scores, and the share of those that fail in production
SIGNALS = {"errors": (1, 0.02), "judge": (0.5, 0.05), "check": (0.2, 0.1), "feedback": (0.1, 0.3)}
CHANGES_MIND = 0.2  # of those who give feedback


@dataclass
class Ending:
    verdict: str
    scored_on_canary: int  # users whom the judge had scored there


def uneven_users(rng):
    """Of 3,000 users, the busiest makes an eighth of the calls, and the top ten a third."""
    weights = list(accumulate(1 / rank for rank in range(1, 3001)))
    while True:
        yield from rng.choices(range(3000), cum_weights=weights, k=1000)


def users_in_turn(runs):
    """Each user makes that many calls, and then the next one comes."""
    return lambda rng: (user for user in count() for _ in range(runs))


def simulate(seed, users=uneven_users, *, judge=0.05, runs=None, most_scored=None, raises=None):
    """Runs one canary at 10% until it is worse, or at a limit.

    `judge` is the share that the judge fails on the canary. `raises` maps a run's number to a
    new percentage. Some users fail many times as often as others, on either side.
    """
    rng, percent = random.Random(seed), 10
    draw = rng.random
    people = defaultdict(lambda: (draw() * 100, 3 * draw() ** 2, defaultdict(Scores)))
    signals = {name: Signal() for name in SIGNALS}
    compared, verdict, regrets = list(signals.values()), "inconclusive", []
    for number, user in enumerate(islice(users(rng), runs)):
        percent = raises.get(number, percent) if raises else percent
        lot, difficulty, scores = people[user]
        on_canary = lot < percent
        for name, (sample, failing) in SIGNALS.items():
            if draw() < sample:
                failing = judge if on_canary and name == "judge" else failing
                passed = draw() >= failing * difficulty
                signals[name].count(scores[name], on_canary, percent, passed)
                if name == "feedback" and draw() < CHANGES_MIND:
                    regrets.append((scores[name], on_canary, percent, passed))
        if len(regrets) > 5:  # long enough after the first feedback for it to have been looked at
            _change_mind(signals["feedback"], *regrets.pop(0))
        verdict = overall(compared)
        if verdict == "worse" or signals["judge"].canary.subjects == most_scored:
            break
    return Ending(verdict, signals["judge"].canary.subjects)


def _change_mind(signal, scores, on_canary, percent, passed):
    signal.retract(scores, on_canary, passed)
    signal.count(scores, on_canary, percent, not passed)
