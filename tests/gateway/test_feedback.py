"""Feedback on an answer of each protocol, by the ids that its official client holds."""

import pytest

from greenroom.platform.runs import feedback as operation
from tests.support.end_users import browser_of, complete, naming
from tests.support.gateway import anthropic_client, ask, user
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import Turn, call
from tests.support.protocols import a2a_client, a2a_send, mcp_client, run_agui, said
from tests.support.quality import answered, feedback


@pytest.fixture(autouse=True)
def agent(faq, model_server, monkeypatch):
    model_server.respond(lambda seen: Turn("Hello."))
    monkeypatch.setattr(operation, "PATIENCE_S", 0)  # There is no other replica to wait for.


def rate(api, run, score=0, **fields):
    return feedback(api, run, score, env="stage", **fields)


def leads_to_the_latest_run(platform, *ids):
    rated = {rate(platform, id).json()["run"] for id in ids}  # before anything has flushed it
    assert rated == {platform.get("/runs")[0]["id"]}


def test_by_the_ids_of_openais_client(platform, faq):
    whole = ask(faq)
    leads_to_the_latest_run(platform, whole.id, whole._request_id)
    stream = ask(faq, stream=True)
    leads_to_the_latest_run(
        platform, *{c.id for c in stream}, stream.response.headers["x-request-id"]
    )
    response = faq.responses.create(model="", input="Hi", store=False)
    leads_to_the_latest_run(platform, response.id, response.output[0].id, response._request_id)
    assert response.id[5:] not in response._request_id  # which the team sees
    with faq.responses.stream(model="", input="Hi") as events:
        leads_to_the_latest_run(platform, events.get_final_response().id)
    queued = faq.responses.create(model="", input="Hi", background=True)
    job = stopped(platform, queued.greenroom["job"])
    leads_to_the_latest_run(platform, queued.id, job["id"])


def test_by_the_ids_of_anthropics_client(platform):
    messages = anthropic_client(platform, "faq").messages
    asked = {"model": "any", "max_tokens": 99, "messages": [user("Hi")]}
    whole = messages.create(**asked)
    leads_to_the_latest_run(platform, whole.id, whole._request_id)
    with messages.stream(**asked) as stream:
        leads_to_the_latest_run(platform, stream.get_final_message().id, stream.request_id)


async def test_by_the_ids_of_the_mcp_and_a2a_clients(platform):
    for mode in ("auto", "legacy"):
        async with mcp_client(platform, "faq", mode=mode) as mcp:
            result = await mcp.call_tool("faq", {"message": "Hi"})
        leads_to_the_latest_run(platform, result.meta["greenroom/run"])
    for streaming in (True, False):
        async with a2a_client(platform, "faq", streaming=streaming) as a2a:
            leads_to_the_latest_run(platform, (await a2a_send(a2a, "Hi"))[0].task.id)


def test_by_the_id_of_an_agui_message_also_after_an_interrupt(platform, model_server, shop):
    leads_to_the_latest_run(platform, run_agui(platform, "faq", "Hi").messages[-1]["id"])
    platform.put("/agents/faq/spec", refunder(shop))
    platform.deploy("faq")
    model_server.script(call("refund", amount=5))
    first = run_agui(platform, "faq", [asked := said("Refund it.")])
    [interrupt] = first.events[-1]["outcome"]["interrupts"]
    answer(platform, platform.get("/approvals")[0])
    resume = [{"interruptId": interrupt["id"], "status": "resolved"}]
    second = run_agui(platform, "faq", [asked], resume=resume)
    assert second.messages[-1]["content"] == "Hello."
    leads_to_the_latest_run(platform, second.messages[-1]["id"])


def test_only_the_key_and_the_user_that_made_the_call_can_rate_it(platform):
    platform.staged("other")
    shop = platform.key("invoke", names_users=True)
    ann, bob = (browser_of(shop, "faq", name) for name in ("ann", "bob"))
    anns, nobodys = answered(ann, env="stage"), answered(shop, env="stage")
    for api, run in ((ann, anns), (shop, anns), (naming(shop, "ann"), anns), (shop, nobodys)):
        rate(api, run)
    strangers = (bob, naming(shop, "bob"), platform.key("invoke"), platform)
    for api, run in (*((each, anns) for each in strangers), (ann, nobodys)):
        assert rate(api, run, status=404).json()["error"]["code"] == "run_not_found"
    rate(shop, anns, slug="other", status=404)
    feedback(shop, anns, env="prod", status=404)
    feedback(ann, anns, env="prod", status=403)
    rate(platform.with_token(None), anns, status=401)


def test_a_failed_call_and_a_stopped_agent_can_still_be_rated(platform, model_server):
    model_server.script(Turn(status=500))
    run = complete(platform, "faq", status=502).headers["x-request-id"]
    platform.post("/agents/faq/stop", {"env": "stage"})
    stored = rate(platform, run, comment=" It broke. ").json()
    assert stored == {"run": run, "score": 0, "comment": "It broke.", "at": stored["at"]}


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"score": True}, 200, '"score":1'),
        ({"score": "0", "comment": None}, 200, '"score":0'),
        ({"score": 5}, 400, "score: must be 1 for good or 0 for bad"),
        ({"score": 0.5}, 400, "must be 1 for good or 0 for bad"),
        ({"score": [1]}, 400, "must be 1 for good or 0 for bad"),
        ({"comment": "x" * 4001}, 400, "4000 characters"),
        ({"coment": "x"}, 400, "coment"),
        ({"run": None}, 400, "run: "),
        ({"run": "chatcmpl-1"}, 404, "x-request-id"),
        ({"run": "run_" + "0" * 24}, 404, "has not ended"),
    ],
)
def test_what_a_body_may_hold(platform, fields, status, said):
    fields = {"run": answered(platform, env="stage")} | fields
    assert said in rate(platform, **fields, status=status).text
