"""Stored responses on either database."""

import asyncio
import json
import threading

from greenroom.platform.storage.batches import Batches
from greenroom.platform.storage.database import Database


def test_a_conversation_outlives_its_server(start):
    with start() as first:
        first.staged("echo")
        # As JavaScript sends a text that it has cut inside an emoji.
        body = json.dumps({"input": "Cut \ud83d \x00", "metadata": {"note": "é"}})
        url = f"{first.gateway('echo')}/v1/responses"
        opening = first.http.post(url, content=body, headers=first.headers).json()
        last = first.openai("echo").responses.create(input="On", previous_response_id=opening["id"])
    with start(token=first.token) as second:
        responses = second.openai("echo").responses
        assert responses.retrieve(opening["id"]).to_dict() == opening
        events = responses.create(
            input="Last", previous_response_id=last.id, background=True, stream=True
        )
        ended = list(events)[-1].response
        assert ended.output_text == "[mock:echo] Last"
        log = second.get(f"/jobs/{ended.greenroom['job']}/log")
        assert len(log[0]["event"]["messages"]) == 4


async def test_a_stop_in_the_middle_of_a_write_writes_each_once(tmp_path):
    written, begun, hold = [], threading.Event(), threading.Event()

    def write(db, batch):
        begun.set()
        hold.wait()
        written.extend(batch)

    database = Database(f"sqlite:///{tmp_path}/empty.db")
    batches = Batches(database, write, "response", room=10)
    batches.add("first", 1)
    writing = asyncio.create_task(batches.keep_flushing(0))
    await asyncio.to_thread(begun.wait)
    batches.add("second", 2)
    writing.cancel()
    await asyncio.wait([writing])
    hold.set()
    await batches.flush()
    await database.aclose()
    assert written == [1, 2]
