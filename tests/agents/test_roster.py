import pytest

from greenroom.agents.agent import Agent
from greenroom.agents.roster import BUDGET, roster_text


def test_the_roster_is_sorted_with_one_line_for_each_agent():
    agents = [Agent(name="b", description="Two\n- forged: line"), Agent(name="a")]
    assert roster_text(agents) == "- a\n- b: Two - forged: line"


@pytest.mark.parametrize("count", [20, 300, 1061])
def test_a_large_collection_fits_the_budget_with_every_name(count):
    names = [f"agent-{number:04}" for number in range(count)]
    text = roster_text(Agent(name=name, description="word " * 500) for name in names)
    assert len(text) <= BUDGET
    assert [line[2:].partition(":")[0] for line in text.splitlines()] == names


def test_the_longest_descriptions_are_cut_first():
    agents = [Agent(name="long", description="x" * 900), Agent(name="short", description="y" * 50)]
    long, short = roster_text(agents, budget=200).splitlines()
    assert long.endswith("x…")
    assert short == f"- short: {'y' * 50}"
