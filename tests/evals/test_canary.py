"""A canary's statistics. `bench_canary` runs the same simulations with many more canaries."""

import pytest

from greenroom.evals.canary import Scores, Signal, overall
from tests.support.canary_simulation import simulate, uneven_users, users_in_turn
from tests.support.quick import starts


def signal_of(production, canary, percent=10):
    """Each user is a string of their scores, with `x` for a failure."""
    signal = Signal()
    for on_canary, users in enumerate((production, canary)):
        for user in users:
            scores = Scores()
            for score in user:
                signal.count(scores, bool(on_canary), percent, score != "x")
    return signal


def test_a_canary_like_production_is_rolled_back_at_most_one_time_in_twenty():
    starts("a long generated run")
    raises = [None, None, {2000: 30, 5000: 60}]
    endings = [simulate(seed, runs=10_000, raises=raises[seed % 3]) for seed in range(60)]
    assert sum(each.verdict == "worse" for each in endings) <= 3


@pytest.mark.parametrize(
    ("users", "canaries"), [(uneven_users, 50), (users_in_turn(1), 50), (users_in_turn(20), 20)]
)
def test_a_drop_from_95_to_80_is_caught_within_150_users(users, canaries):
    starts("a long generated run")
    endings = [simulate(seed, users, judge=0.2, most_scored=150) for seed in range(canaries)]
    assert sum(each.verdict == "worse" for each in endings) >= 0.9 * canaries


def test_a_heavy_user_counts_once():
    one, many = signal_of(["."] * 90, ["x" * 500, "."]), signal_of(["."] * 90, ["x"] * 5)
    assert (one.verdict(1), one.canary.mean, one.canary.subjects) == ("inconclusive", 0.5, 2)
    assert many.verdict(1) == "worse"


def test_a_fault_deep_in_a_conversation_is_caught():
    assert signal_of(["." * 30] * 90, ["." * 29 + "x"] * 10).verdict(4) == "worse"


def test_more_failures_from_more_ratings_are_not_worse():
    rated_more = signal_of(["x", "."] * 5, ["x", ".", "."] * 20)
    assert rated_more.worse.winnings > 1000
    assert rated_more.verdict(1) == "inconclusive"


def test_a_score_that_is_taken_back_leaves_nothing():
    signal, scores = Signal(), Scores()
    signal.count(scores, True, 10, False)
    signal.retract(scores, True, False)
    assert (signal, scores) == (Signal(), Scores())


def test_one_worse_signal_outweighs_a_better_one():
    better, worse = signal_of(["x"] * 30, ["."] * 30, 50), signal_of(["."] * 30, ["x"] * 30, 50)
    assert [overall(each) for each in ([Signal()], [better, Signal()], [better, worse])] == [
        "inconclusive",
        "better",
        "worse",
    ]
