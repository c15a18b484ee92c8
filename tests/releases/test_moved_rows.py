"""0.1.0 kept hidden turns and A2A's tasks in tables of their own.

`0.1.0-calls/calls.json` has the rows that its server added to the stored database, for one call
with a client tool and two A2A messages, and the message that the client got.
"""

import json
import sqlite3
from contextlib import ExitStack, closing

import pytest
from a2a.types import a2a_pb2 as types

from greenroom.platform.backup.restore import restore
from greenroom.platform.backup.save import back_up
from greenroom.platform.config import Config
from greenroom.platform.maintenance.rotation import rotate
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.types import now
from tests.support.gateway import ask, user
from tests.support.model_server import say
from tests.support.platform import PlatformServer
from tests.support.postgres import Postgres
from tests.support.protocols import a2a_client, a2a_send
from tests.support.releases import FOLDER, unpack_database

STORED = json.loads((FOLDER / "0.1.0-calls/calls.json").read_text())


@pytest.fixture(params=["database", "backup, on PostgreSQL"])
def server(request, tmp_path):
    config, today = Config(data_dir=tmp_path / "data"), now().strftime("%Y-%m-%d %H:%M:%S.%f")
    rows = {**STORED["rows"]}
    [kept] = rows["hidden_rounds"]
    rows["hidden_rounds"] = [kept, kept | {"id": "other", "owner": "key prod deleted-agent"}]
    with closing(sqlite3.connect(unpack_database(FOLDER / "0.1.0", config.data_dir))) as db, db:
        for table, some in rows.items():
            for row in some:
                values = [today if name.endswith("_at") else row[name] for name in row]
                db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", values)
    with ExitStack() as stack:
        if request.param != "database":
            stack.callback((old := Database(config.database).engine).dispose)
            back_up(config, old, tmp_path / "backup", with_key=True)
            url = stack.enter_context(Postgres()).new_database()
            config = Config(data_dir=tmp_path / "new", database_url=url)
            stack.callback((new := Database(url).engine).dispose)
            restore(config, new, tmp_path / "backup")
        token = json.loads((FOLDER / "0.1.0/facts.json").read_text())["admin_key"]
        yield stack.enter_context(
            PlatformServer(config.data_dir, token=token, database_url=config.database_url)
        )


async def test_they_open_after_the_upgrade_and_after_a_rotation(server, model_server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", model_server.root)
    model_server.respond(lambda seen: say("Fine."))
    message = STORED["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "text"}
    assert all(row.expires_at > now() for row in server.sql(tables.logs.select()))
    for _ in range(2):
        ask(server.openai("sums", "prod"), [user("Go"), message, result])
        assert model_server.requests[-1].results == ["text", "42"]
        assert b"Private thought." in model_server.requests[-1].raw
        async with a2a_client(server, "sums", "prod", streaming=False) as client:
            await a2a_send(client, "Who am I?", context_id="c")
            listed = await client.list_tasks(types.ListTasksRequest(status=types.TASK_STATE_FAILED))
        earlier = [("user", "I am Ana"), ("assistant", "Hello, Ana."), ("user", "Who am I?")]
        assert model_server.requests[-1].entries[:3] == earlier
        assert "The agent failed" in listed.tasks[0].status.message.parts[0].text
        rotate(server.config, server.core.database.engine)
    assert all(row.sealed.startswith("v1:") for row in server.sql(tables.records.select()))
