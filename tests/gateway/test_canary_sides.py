"""Every way into production keeps a user, or else a conversation, on one side of a canary."""

import pytest

from greenroom.platform.runs.live import Live, LiveCanary
from greenroom.policy.end_users import EndUser
from tests.support.canaries import (
    NEW,
    OLD,
    POLITE,
    in_production,
    report,
    sides,
    users,
    with_canary,
)
from tests.support.command import wait_until
from tests.support.console import Console
from tests.support.gateway import ask, user
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import call
from tests.support.protocols import a2a_answer, a2a_client, a2a_send, mcp_client, said
from tests.support.triggers import SECRET, deliver, webhook

TRIES = 24  # at 50%, all fall on one side once in eight million times


@pytest.fixture
def platform(platform, model_server):
    in_production(platform, model_server, monitors=[POLITE])
    return platform


def side_in(text):
    [side] = (words for words in (OLD, NEW) if words.split()[0] in text)
    return side


def post(api, path, **body):
    url = f"{api.gateway('faq', 'prod')}/{path}"
    response = api.http.post(url, json=body, headers=api.headers)
    assert response.status_code == 200, response.text
    return response


def agui(api, thread, text="Hi"):
    body = {"threadId": thread, "runId": "1", "messages": [said(text)], "tools": [], "context": []}
    return post(api, "agui", **body, state={}, forwardedProps={}).text


def assert_each_stays_on_one_side(conversations):
    assert {frozenset(map(side_in, turns)) for turns in conversations} == {
        frozenset([OLD]),
        frozenset([NEW]),
    }


def test_a_canary_gets_its_share_and_the_next_one_other_users():
    def users_of(id, percent):
        live = Live("old", "prod", 1, None, False, canary=LiveCanary(id, "new", 2, percent))
        return {name for name in users(5000) if live.routed(EndUser(name)).bundle == "new"}

    tenth, half, next_tenth = users_of("one", 10), users_of("one", 50), users_of("two", 10)
    assert (len(tenth), len(half)) == pytest.approx((500, 2500), rel=0.1)
    assert tenth < half and len(tenth & next_tenth) < 100


async def test_a_user_is_on_the_same_side_by_every_protocol_and_key(platform):
    with_canary(platform)
    where, console = sides(platform, users(TRIES)), Console(platform.url, platform.token)
    hello = {"model": "faq", "max_tokens": 99, "messages": [user("Other words")]}
    for side in (OLD, NEW):
        for name in [each for each in where if where[each] == side][:2]:
            api = platform.key("user")
            api.headers["X-Greenroom-User"] = name
            queued = post(api, "v1/responses", input="Hi", background=True).json()
            heard = [
                post(api, "v1/messages", **hello, stream=True).text,
                post(api, "v1/responses", input="Hi").text,
                stopped(api, queued["greenroom"]["job"])["result"],
                agui(api, "thread"),
                api.chat("faq", "Hi", "prod")["reply"],
                api.post("/agents/faq/job", {"task": "Hi", "env": "prod"})["result"],
                console.post("/agents/faq/playground", input="Hi", env="prod", user=name).text,
            ]
            async with a2a_client(api, "faq", "prod") as a2a:
                heard.append(a2a_answer(await a2a_send(a2a, "Hi")))
            async with mcp_client(api, "faq", "prod") as mcp:
                heard.append((await mcp.call_tool("faq", {"message": "Hi"})).content[0].text)
            assert [*map(side_in, heard)] == [side] * 9

    def counted(name, what):
        signal = report(platform)[name]
        return signal["production"][what] + signal["canary"][what]

    wait_until(lambda: counted("polite", "runs") == TRIES + 4 * 9)
    assert counted("errors", "users") == TRIES


def test_a_conversation_that_is_sent_whole_stays_and_makes_no_query(platform):
    bundles = {
        OLD: platform.get("/agents/faq")["prod"]["bundle"],
        NEW: with_canary(platform)["bundle"],
    }
    client = platform.openai("faq", "prod")

    def conversation(number):
        first = ask(client, opening := [user(f"Question {number}")]).choices[0].message.content
        history = [{"role": "system", "content": "It is noon."}, *opening]
        history += [{"role": "assistant", "content": first}, user("And then?")]
        chunks = list(ask(client, history, stream=True))
        assert chunks[0].system_fingerprint == bundles[first][:12]
        return first, "".join(each.choices[0].delta.content or "" for each in chunks)

    with platform.queries() as seen:
        ask(client)
        seen.clear()
        assert_each_stays_on_one_side([*map(conversation, range(TRIES))])
    assert seen == []


async def test_a_conversation_that_is_named_stays(platform):
    with_canary(platform)
    responses = platform.openai("faq", "prod").responses

    def chained(number):
        first = responses.create(model="faq", input=f"Question {number}")
        second = responses.create(model="faq", input="And?", previous_response_id=first.id)
        return first.output_text, second.output_text

    assert_each_stays_on_one_side(map(chained, range(TRIES)))
    assert_each_stays_on_one_side(
        [agui(platform, f"thread {n}", text) for text in ("Hi", "And?")] for n in range(TRIES)
    )
    contexts = []
    async with a2a_client(platform, "faq", "prod") as client:
        for _ in range(TRIES):
            first = await a2a_send(client, "Hi")
            second = await a2a_send(client, "And?", context_id=first[0].task.context_id)
            contexts.append([a2a_answer(first), a2a_answer(second)])
    assert_each_stays_on_one_side(contexts)


def test_a_triggers_job_keeps_its_side_for_follow_ups_until_the_canary_ends(platform):
    platform.put("/secrets", {"name": "hook", "value": SECRET})
    platform.patch("/agents/faq", {"triggers": [webhook(max_concurrent=4)]})
    platform.promote("faq")
    with_canary(platform)
    ids = [
        deliver(platform, {"text": f"No. {n}"}, path="hooks/faq/hook")["job"] for n in range(TRIES)
    ]
    first = {id: stopped(platform, id)["result"] for id in ids}
    some = [id for side in (OLD, NEW) for id in [id for id in ids if first[id] == side][:3]]

    def follow_up(id):
        return platform.post(f"/jobs/{id}/messages", {"message": "And?"})["result"]

    assert_each_stays_on_one_side([first[id], follow_up(id)] for id in some)
    platform.deploy("faq", "prod", bundle="previous")
    assert follow_up(some[-1]) == OLD


async def test_an_assistant_ships_reads_and_promotes_a_canary(platform):
    platform.patch("/agents/faq", {"instructions": NEW})
    async with mcp_client(platform) as admin:
        await admin.call_tool("ship_agent", {"slug": "faq", "canary": 10})
        canary = (await admin.call_tool("get_canary", {"slug": "faq"})).structured_content
        assert (canary["percent"], canary["verdict"]) == (10, "inconclusive")
        await admin.call_tool("promote_to_production", {"slug": "faq", "bundle": canary["bundle"]})
    assert report(platform)["status"] == "promoted"


def test_a_call_that_waits_goes_on_with_its_own_bundle(platform, model_server, shop):
    with_canary(platform, percent=99, **refunder(shop))
    name = next(name for name, words in sides(platform, users(4)).items() if words == NEW)
    model_server.script(call("refund", amount=4))
    job = platform.post("/agents/faq/chat", {"message": "Refund 4.", "user": name})["job"]
    platform.deploy("faq", "prod", bundle="previous")

    answer(platform, platform.get(f"/jobs/{job}")["approvals"][0])

    wait_until(lambda: platform.get(f"/jobs/{job}")["status"] == "passed")
    assert (platform.get(f"/jobs/{job}")["result"], len(shop.requests)) == (NEW, 1)
