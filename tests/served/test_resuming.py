"""A durable run, stopped after each of its events in turn, and resumed from those alone."""

import json
from collections import Counter

import pytest

from greenroom.models.messages import UserMessage
from greenroom.runtime import events
from greenroom.runtime.call import Call, Durability
from greenroom.runtime.served.runner import Runner
from greenroom.runtime.toolbox import INTERRUPTED
from greenroom.runtime.transcript import decode_event, encode, is_recorded
from tests.support.jobs import posted, refunder
from tests.support.model_server import Call as Use
from tests.support.model_server import Turn
from tests.support.served import FakeHost, Site, bundle_of

SCRIPTS = {
    "Go.": [
        [Use("look_up", {"amount": 1}), Use("refund", {"amount": 2})],
        [Use("ask_clerk", {"message": "A."}), Use("ask_clerk", {"message": "B."})],
        "All done.",
    ],
    "A.": [[Use("look_up", {"amount": 3})], [Use("refund", {"amount": 4})], "A is done."],
    "B.": [[Use("refund", {"amount": 5}), Use("look_up", {"amount": 6})], "B is done."],
}


def respond(seen):
    line = SCRIPTS[seen.user_texts[0]][seen.turn]
    return Turn(line) if isinstance(line, str) else Turn(calls=line)


async def to_its_end(runner, bundle, log):
    """Adds to the log as a worker would, and allows all but the refund of 4."""

    def hear(event):
        if is_recorded(event):
            log.append(decode_event(json.loads(encode(event))))

    async def store():
        return ()

    while True:
        answer = await runner.run(
            bundle, "stage", Call((), durability=Durability(store, log[:])), hear
        )
        if not answer.needs_approval:
            return answer
        answered = {event.id for event in log if isinstance(event, events.ApprovalAnswered)}
        asked = next(e for e in log if e.type == "approval_asked" and e.id not in answered)
        log.append(events.ApprovalAnswered(asked.id, "4" not in asked.call.arguments, "someone"))


def begun(log):
    """The amounts of the calls that had been let go."""
    calls = {event.call.id: event.call for event in log if isinstance(event, events.ToolStarted)}
    allowed = (calls[event.call_id] for event in log if isinstance(event, events.ToolAllowed))
    return {json.loads(call.arguments).get("amount") for call in allowed} - {None}


def model_answers(log):
    return sum(event.type == "message" and event.message.role == "assistant" for event in log)


@pytest.mark.parametrize("parallel", [True, False])
async def test_from_any_step_it_repeats_nothing_and_leaves_nothing_out(model_server, parallel):
    model_server.respond(respond)
    async with Site() as shop, Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        clerk = refunder(shop, llm={}, execution={"parallel_tools": parallel})
        bundle = bundle_of(
            clerk | {"sub_agents": ["clerk"]},
            agents={"clerk": clerk},
            connection=model_server.connection(),
        )
        whole = [events.MessageQueued(UserMessage.of("Go."))]
        await to_its_end(runner, bundle, whole)
        assert sorted(amount for _, amount in posted(shop)) == [1, 2, 3, 5, 6]
        assert len(model_server.requests) == model_answers(whole) == 8

        for cut in range(1, len(whole) + 1):
            log = whole[:cut]
            for seen in (shop.requests, shop.bodies, model_server.requests):
                seen.clear()

            answer = await to_its_end(runner, bundle, log)

            assert (answer.status, answer.text) == ("done", "All done."), cut
            sent = Counter(amount for _, amount in posted(shop))
            assert sent == Counter({1, 2, 3, 5, 6} - begun(whole[:cut])), cut
            assert len(model_server.requests) == 8 - model_answers(whole[:cut]), cut
            assert sum(event.type == "approval_asked" for event in log) == 3, cut
            finished = [e.result for e in log if isinstance(e, events.ToolFinished)]
            assert len(finished) == len({result.call_id for result in finished}) == 8, cut
            assert sum(result.text == INTERRUPTED for result in finished) <= 2, cut
