"""A2A's tasks and contexts, across replicas and between keys."""

import threading

import pytest
from a2a.types import a2a_pb2 as types
from a2a.utils.errors import TaskNotFoundError

from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.runs.task_table import LEASE
from greenroom.platform.storage.tables import logs, records
from greenroom.platform.storage.types import now
from tests.support.command import until
from tests.support.model_server import Turn
from tests.support.protocols import a2a_answer, a2a_client, a2a_request, a2a_send

AT_ONCE = {"return_immediately": True}


@pytest.fixture(autouse=True)
def faq(platform, model_server):
    platform.connect(model_server)
    platform.staged("faq", llm={"connection": "main"})
    model_server.respond(lambda seen: Turn(f"Answer to {seen.last}"))


async def test_another_replica_goes_on_follows_and_cancels(platform, start, model_server):
    hold = threading.Event()
    model_server.script("Hello, Ana.", Turn("Ana.", hold=hold), Turn(hold=threading.Event()))
    with start(token=platform.token) as replica:
        async with a2a_client(platform, "faq") as one, a2a_client(replica, "faq") as other:
            context = (await a2a_send(one, "I am Ana"))[0].task.context_id
            stream = other.send_message(a2a_request("Who am I?", context_id=context))
            id = (await anext(stream)).task.id
            await stream.aclose()  # The task goes on without its client.
            following = one.subscribe(types.SubscribeToTaskRequest(id=id))
            assert (await anext(following)).task.status.state == types.TASK_STATE_WORKING
            hold.set()
            assert a2a_answer([each async for each in following]) == "Ana."

            stream = one.send_message(a2a_request("Never mind"))
            id = (await anext(stream)).task.id
            await until(lambda: len(model_server.requests) == 3)
            task = await other.cancel_task(types.CancelTaskRequest(id=id))
            [last] = [each async for each in stream]
    assert task.status.state == last.status_update.status.state == types.TASK_STATE_CANCELED
    await until(lambda: model_server.requests[2].abandoned)
    conversation = [("user", "I am Ana"), ("assistant", "Hello, Ana."), ("user", "Who am I?")]
    assert model_server.requests[1].entries[-3:] == conversation
    assert "I am Ana" not in str(platform.sql(records.select()))


async def test_no_other_key_agent_or_environment_sees_a_task_or_its_context(platform, model_server):
    platform.staged("other", llm={"connection": "main"})
    platform.promote("faq")
    owner = platform.key("invoke")
    async with a2a_client(owner, "faq") as client:
        id = (await a2a_send(client, "My secret", context_id="shared"))[0].task.id
    strangers = [(platform.key("invoke"), "faq"), (platform, "faq")]
    for stranger in [*strangers, (owner, "other"), (owner, "faq", "prod")]:
        async with a2a_client(*stranger) as client:
            for attempt in [
                client.get_task(types.GetTaskRequest(id=id)),
                client.cancel_task(types.CancelTaskRequest(id=id)),
                anext(client.subscribe(types.SubscribeToTaskRequest(id=id))),
                a2a_send(client, "Go on", task_id=id),
            ]:
                with pytest.raises(TaskNotFoundError):
                    await attempt
            assert not (await client.list_tasks(types.ListTasksRequest())).total_size
            await a2a_send(client, "What was it?", context_id="shared")
        assert model_server.requests[-1].user_texts == ["What was it?"]


async def test_tasks_are_listed_in_pages_and_expire(platform):
    async with a2a_client(platform, "faq", streaming=False) as client:

        async def listed(**fields):
            page = await client.list_tasks(types.ListTasksRequest(**fields))
            return "".join(task.history[0].parts[0].text for task in page.tasks), page

        for text, context in zip("abc", "xxy", strict=True):
            await a2a_send(client, text, context_id=context)
        texts, first = await listed(page_size=2)
        assert (texts, first.total_size) == ("cb", 3)
        texts, second = await listed(page_size=2, page_token=first.next_page_token)
        assert (texts, second.next_page_token) == ("a", "")
        assert (await listed(context_id="x", status=types.TASK_STATE_COMPLETED))[0] == "ba"
        assert (await listed(status=types.TASK_STATE_REJECTED))[0] == ""
        assert (await listed(status_timestamp_after=first.tasks[1].status.timestamp))[0] == "cb"

        platform.sql(logs.update().values(expires_at=now()))
        assert (await listed())[0] == ""
        await a2a_send(client, "d")
    platform.run(sweep(platform.core.database))
    assert len(platform.sql(logs.select())) == 1


async def test_one_request_reads_only_so_much(platform, model_server, monkeypatch):
    monkeypatch.setattr("greenroom.platform.runs.conversations.MAX_READ_BYTES", 1)
    async with a2a_client(platform, "faq", streaming=False) as client:
        for text in "abc":
            await a2a_send(client, text, context_id="x")
        page = await client.list_tasks(types.ListTasksRequest())
    assert model_server.requests[-1].user_texts == ["b", "c"]
    assert len(page.tasks) == 1 and page.next_page_token


async def test_a_task_whose_server_is_gone_has_failed(platform, model_server):
    model_server.script(Turn(hold=threading.Event()))
    async with a2a_client(platform, "faq", streaming=False) as client:
        [begun] = await a2a_send(client, "Slow", configuration=AT_ONCE)
        assert begun.task.status.state == types.TASK_STATE_WORKING
        platform.sql(logs.update().values(renewed_at=now() - LEASE))
        task = await client.get_task(types.GetTaskRequest(id=begun.task.id))
    assert task.status.state == types.TASK_STATE_FAILED
    assert task.status.message.parts[0].text == "The server that ran it stopped."
