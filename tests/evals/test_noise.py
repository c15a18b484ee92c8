import random

import pytest

from greenroom.evals.comparison import Pairing, paired_p_value, pass_interval
from greenroom.evals.results import CaseResult, Trial
from greenroom.models.usage import Usage

SIMULATIONS = 2000
TRIALS = {status: Trial(status=status, detail="") for status in ("passed", "failed", "error")}


def case(trials, name="case"):
    trials = [TRIALS[trial] if isinstance(trial, str) else trial for trial in trials]
    return CaseResult.model_construct(name=name, status="failed", repeat=len(trials), trials=trials)


def compare(results, others, against):
    pairing = Pairing("agent", against)
    for place, sides in enumerate(zip(results, others, strict=True)):
        pairing.add(place, *sides)
    return pairing.comparison()


def verdicts(before, after, repeat):
    """Of seeded comparisons between two agents, each given as its pass rate on each case."""
    chance = random.Random(6)

    def run(rates):
        return [case(chance.choices(["passed", "failed"], [r, 1 - r], k=repeat)) for r in rates]

    return [compare(run(after), run(before), against="old").verdict for _ in range(SIMULATIONS)]


@pytest.mark.parametrize("rates", [[0.5], [0.9], [0.1, 0.5, 0.7, 0.9, 1.0]])
def test_identical_noisy_agents_are_called_different_at_most_5_percent_of_the_time(rates):
    found = verdicts(rates, rates, repeat=50 // len(rates))
    assert 1 - found.count("inconclusive") / SIMULATIONS <= 0.05


def test_a_drop_from_90_to_50_percent_is_caught_in_50_pairs_at_least_90_percent_of_the_time():
    found = verdicts([0.9], [0.5], repeat=50)
    assert found.count("worse") / SIMULATIONS >= 0.9
    assert "better" not in found


@pytest.mark.parametrize(
    ("wins", "losses", "p"),
    [(0, 0, 1), (3, 3, 1), (5, 0, 1 / 16), (0, 6, 1 / 32), (1, 9, 22 / 1024)],
)
def test_the_paired_test_is_exact(wins, losses, p):
    assert paired_p_value(wins, losses) == p


@pytest.mark.parametrize(
    ("passes", "runs", "interval"),
    [(10, 10, (0.7225, 1)), (0, 10, (0, 0.2775)), (8, 10, (0.4902, 0.9433))],
)
def test_the_interval_is_wilsons(passes, runs, interval):
    assert pass_interval(passes, runs) == interval


def test_an_outage_on_one_side_is_no_win_for_the_other():
    found = compare([case(["passed"] * 20)], [case(["error"] * 19 + ["failed"])], against="old")
    assert (found.verdict, found.pairs, found.left_out) == ("inconclusive", 1, 19)


def test_cost_and_time_are_means_and_an_unknown_price_stays_unknown():
    def trial(cost, seconds):
        return Trial(status="passed", detail="", usage=Usage(cost_usd=cost), duration_s=seconds)

    after, before = case([trial(1, 2), trial(3, 4)]), case([trial(None, 1), trial(1, 1)])
    found = compare([after], [before], against="old")
    assert found.cost_usd.document() == {"before": None, "after": 2}
    assert found.duration_s.document() == {"before": 1, "after": 3}
