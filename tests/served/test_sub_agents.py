import asyncio
import threading

from greenroom.agents.spec_files import load_files
from greenroom.models.model import ToolSpec
from greenroom.runtime.services import Limits
from tests.support.command import until
from tests.support.model_server import Call, Turn, call
from tests.support.parts import samples
from tests.support.stubs import Stubs

BOTH = Turn(calls=[Call("ask_a", {"message": "1"}), Call("ask_b", {"message": "2"})])


def pair(served, **execution):
    spec = {"sub_agents": ["a", "b"], "execution": execution}
    return served.bundle(spec, agents={"a": {}, "b": {}})


async def test_a_sub_agent_sees_only_its_message_and_its_usage_rolls_up(served, model_server):
    bundle = served.bundle({"sub_agents": ["fact-finder"]}, agents={"fact-finder": {}})
    model_server.script(call("ask_fact-finder", message="Buses?"), "Many.", "There are many.")
    theirs = [ToolSpec("open_door", "", {"type": "object"})]
    answer = await served(bundle, "Private", system="Caller's", client_tools=theirs)
    parent, child, last = model_server.requests
    assert b"Be the fact-finder." in parent.raw
    assert child.entries == [("system", "Be the fact-finder."), ("user", "Buses?")]
    assert (child.tools, last.results) == ([], ["Many."])
    assert answer.usage.input_tokens == 30
    assert {e.task for e in served.events.of("text_delta") if e.text == "Many."} == {"task-1"}


async def test_sub_agents_run_together_and_results_keep_call_order(served, model_server):
    first = threading.Event()
    model_server.script(BOTH)
    turns = {"1": Turn("A", hold=first), "2": Turn("B")}
    model_server.respond(lambda seen: turns.get(seen.last, Turn("ok")))
    run = asyncio.create_task(served(pair(served)))
    await until(lambda: served.events.of("tool_finished"))
    first.set()
    await run
    assert [event.name for event in served.events.of("tool_finished")] == ["ask_b", "ask_a"]
    assert model_server.requests[-1].results == ["A", "B"]


async def test_without_parallel_tools_one_ends_before_the_next_starts(served, model_server):
    model_server.script(BOTH, "A", "B", "ok")
    await served(pair(served, parallel_tools=False))
    order = [event.task for event in served.events if event.type.startswith("run_") and event.task]
    assert order == ["task-1", "task-1", "task-2", "task-2"]


async def test_a_failed_sub_agent_is_an_error_that_the_parent_reads(served, model_server):
    model_server.script(call("ask_a", message="1"), Turn(status=400, error="no luck"), "Sorry.")
    assert (await served(pair(served))).status == "done"
    assert model_server.requests[-1].results[0].startswith("Error: The task failed")


async def test_nested_sub_agents_share_one_seat_and_get_the_stubs(served, model_server):
    served.options["limits"] = Limits(sub_agents=1)
    agents = {"a": {"sub_agents": ["b"]}, "b": {"sub_agents": ["c"]}, "c": {}}
    model_server.script(*(call(f"ask_{slug}", message="go") for slug in "abc"), "b", "a", "main")
    bundle = served.bundle({"sub_agents": ["a"]}, agents=agents)
    assert (await served(bundle, tester=Stubs(ask_c='{"n": 1}'))).text == "main"
    assert model_server.requests[3].results == ['{"n": 1}']


async def test_cancelling_a_run_hangs_up_on_its_sub_agents_models(served, model_server):
    model_server.script(BOTH, *[Turn("never", hold=threading.Event())] * 2)
    run = asyncio.create_task(served(pair(served)))
    await until(lambda: len(model_server.requests) == 3)
    run.cancel()
    await asyncio.wait([run])
    await until(lambda: all(seen.abandoned for seen in model_server.requests[1:]))
    assert [event.outcome.status for event in served.events.of("run_finished")] == ["cancelled"] * 3


async def test_the_sample_research_team_answers_through_its_sub_agents(served, model_server):
    team = load_files([samples("apply") / "research-team.yaml"])
    specs = {agent.slug: agent.spec.document() for agent in team.content.agents}
    for slug in ("rt-researcher", "rt-critic", "rt-writer"):
        model_server.script(call(f"ask_{slug}", message="Heat pumps"), f"By {slug}")
    model_server.script("The brief.")
    answer = await served(served.bundle(specs.pop("research-team"), agents=specs))
    assert answer.text == "The brief."
    assert model_server.requests[-1].results == ["By rt-researcher", "By rt-critic", "By rt-writer"]
