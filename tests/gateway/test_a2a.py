"""A2A in both versions. Replicas and keys are in tests/platform/test_conversations.py."""

import base64
import threading

import pytest
from a2a.compat.v0_3.types import AgentCard as OlderCard
from a2a.types import a2a_pb2 as types
from a2a.utils import errors
from google.protobuf.json_format import ParseDict

from tests.support.model_server import Call, Turn
from tests.support.protocols import a2a_answer, a2a_client, a2a_request, a2a_send

both = pytest.mark.parametrize("version", ["1.0", "0.3"])
OLDER_MESSAGE = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Hi"}]}


def rpc(platform, method, **params):
    headers = platform.headers | ({} if "/" in method else {"A2A-Version": "1.0"})
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
    return platform.http.post(f"{platform.gateway('faq')}/a2a", json=body, headers=headers)


def test_the_card_is_what_is_deployed_and_reads_in_both_versions(platform):
    platform.post("/agents", {"name": "FAQ", "objective": "Answers questions."})
    platform.deploy("faq")
    platform.patch("/agents/faq", {"objective": "Edited since.", "instructions": "Secret."})
    url = f"{platform.gateway('faq')}/.well-known/agent-card.json"
    card = platform.http.get(url, headers=platform.headers).json()
    assert card["description"].startswith("Answers questions.\nIt is the mock")
    assert (card["version"], card["capabilities"]["streaming"]) == ("1", True)
    address = platform.get("/agents/faq")["endpoints"]["stage"]["a2a"]
    assert card["supportedInterfaces"][0]["url"] == OlderCard.model_validate(card).url == address


@both
async def test_a_stream_sends_each_token_and_leaves_the_last_step_as_the_answer(
    platform, faq, model_server, version
):
    gate = threading.Semaphore(1)
    working = Turn(["Let ", "me see."], [Call("calculator", {"expression": "6*7"})], gate=gate)
    model_server.script(working, "It is 42.")
    responses = []
    async with a2a_client(platform, "faq", version=version) as client:
        async for response in client.send_message(a2a_request("6 times 7?")):
            responses.append(response)
            if response.HasField("artifact_update"):
                gate.release()  # The model writes no token before the last one has arrived.
        first, *_, closing, last = responses
        stored = await client.get_task(types.GetTaskRequest(id=first.task.id))
    assert first.task.status.state == types.TASK_STATE_WORKING
    assert closing.artifact_update.last_chunk
    assert last.status_update.status.state == stored.status.state == types.TASK_STATE_COMPLETED
    assert a2a_answer(responses) == stored.artifacts[0].parts[0].text == "It is 42."
    assert platform.get(f"/runs/{stored.id}")["channel"] == "a2a"


@both
async def test_a_failed_model_is_a_failed_task_and_is_left_out_of_the_context(
    platform, faq, model_server, version
):
    model_server.script(Turn(status=500), "Fine.")
    async with a2a_client(platform, "faq", version=version, streaming=False) as client:
        [failed] = await a2a_send(client, "One", context_id="c")
        await a2a_send(client, "Two", context_id="c")
    assert failed.task.status.state == types.TASK_STATE_FAILED
    assert "The agent failed" in failed.task.status.message.parts[0].text
    assert model_server.requests[-1].user_texts == ["Two"]


def test_a_rate_limit_is_a_429(platform, faq, model_server):
    model_server.script(Turn(status=429, headers={"Retry-After": "7"}))
    response = rpc(platform, "message/send", message=OLDER_MESSAGE)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")


def test_a_spent_budget_is_a_429_also_for_a_stream(platform, faq, model_server):
    model_server.script(Turn("Dear.", usage=(1_000_000, 0)))
    budget = {"scope_type": "agent", "scope": "faq", "amount_usd": 0.5, "window": "day"}
    platform.post("/budgets", budget | {"hard_stop": True})
    platform.chat("faq", "Spend it")
    platform.get("/usage")
    for method, message in [("message/stream", OLDER_MESSAGE), ("SendStreamingMessage", MESSAGE)]:
        assert rpc(platform, method, message=message).status_code == 429


async def test_data_images_and_files_reach_the_model(platform, faq, model_server):
    model_server.script("Seen.")
    parts = [
        ParseDict({"data": {"order": 42, "share": 0.5}}, types.Part()),
        types.Part(raw=b"hi", media_type="image/png"),
        types.Part(raw=b"hi", filename="a.pdf"),
    ]
    async with a2a_client(platform, "faq") as client:
        await a2a_send(client, "Look", *parts)
    _, data, image, file = model_server.requests[0].body["messages"][1]["content"][:4]
    assert (data["text"], file["text"]) == ('{"order": 42, "share": 0.5}', "[Attached: a.pdf]")
    assert image["image_url"]["url"] == "data:image/png;base64,aGk="


async def test_what_cannot_be_done_has_the_protocol_s_own_error(platform, faq, model_server):
    model_server.script("Done.")
    push = {"task_push_notification_config": {"url": "https://example.com"}}
    async with a2a_client(platform, "faq", streaming=False) as client:
        [done] = await a2a_send(client, "Hi")
        for attempt, error in [
            (a2a_send(client, ""), errors.InvalidParamsError),
            (a2a_send(client, "Hi", context_id="c" * 201), errors.InvalidParamsError),
            (a2a_send(client, "Hi", task_id="absent"), errors.TaskNotFoundError),
            (a2a_send(client, "Hi", task_id=done.task.id), errors.UnsupportedOperationError),
            (a2a_send(client, "Hi", configuration=push), errors.PushNotificationNotSupportedError),
            (
                client.cancel_task(types.CancelTaskRequest(id=done.task.id)),
                errors.TaskNotCancelableError,
            ),
            (client.list_tasks(types.ListTasksRequest(page_token="x")), errors.InvalidParamsError),
        ]:
            with pytest.raises(error):
                await attempt
    assert len(model_server.requests) == 1


def test_json_that_cannot_be_kept_is_the_caller_s_fault(platform, faq):
    sent = '"method": "SendMessage", "params": {"message": {"messageId": "m", "role": 1, %s}}'
    token = base64.urlsafe_b64encode(rb'{"ts": 1, "id": "\ud800"}').decode()
    for fields, code in [
        (r'"method": "\ud800"', -32700),
        (sent % '"parts": [{"data": NaN}]', -32700),
        (sent % '"parts": [{"data": 1e999}]', -32602),
        (f'"method": "ListTasks", "params": {{"pageToken": "{token}"}}', -32602),
    ]:
        response = platform.http.post(
            f"{platform.gateway('faq')}/a2a",
            content=f'{{"jsonrpc": "2.0", "id": 1, {fields}}}',
            headers=platform.headers | {"A2A-Version": "1.0"},
        )
        assert response.json()["error"]["code"] == code, fields
