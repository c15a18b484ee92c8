"""The test runs that 0.1.0 kept in one column, finished and not, become rows."""

import json
import sqlite3
from contextlib import closing

from tests.support.platform import PlatformServer
from tests.support.releases import RELEASES, unpack_database
from tests.support.work import ended


def holds(new, old):
    """Whether all that was stored is there. A later release may add fields."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return (
        new == old
        if not isinstance(old, list)
        else len(new) == len(old) and all(map(holds, new, old))
    )


def add_run(db, like, **columns):
    row = dict(like) | {"number": None} | columns
    db.execute(f"INSERT INTO test_runs VALUES ({','.join('?' * len(row))})", list(row.values()))


def test_finished_runs_open_whole_and_unfinished_ones_go_on(tmp_path, model_server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", model_server.root)
    model_server.script("It is 180.")
    with closing(sqlite3.connect(unpack_database(RELEASES[0], tmp_path / "data"))) as db, db:
        db.row_factory = sqlite3.Row
        old = db.execute("SELECT * FROM test_runs WHERE agent = 'faq'").fetchone()
        [result] = json.loads(old["results"])
        unfinished = {"results": "[]", "report": '{"warnings": []}', "finished_at": None}
        add_run(db, old, id="test_queued", status="queued", **unfinished)
        against = json.dumps(json.loads(old["plan"]) | {"rival": old["bundle"]})
        add_run(db, old, id="test_halfway", status="running", plan=against, **unfinished)
        found = json.dumps({"result": result, "rival": result})
        db.execute("INSERT INTO work_progress VALUES ('test_halfway', 0, 'faq', ?)", [found])
        add_run(
            db, old, id="test_failed", status="failed", finished_at="2099-01-01 00:00:00.000000"
        )

    key = json.loads((RELEASES[0] / "facts.json").read_text())["admin_key"]
    with PlatformServer(tmp_path / "data", token=key) as server:
        finished = server.get(f"/tests/{old['id']}")
        assert holds(finished["results"], [result]) and finished["cases"] == ["knows it"]
        queued, halfway = (ended(server, {"id": id}) for id in ("test_queued", "test_halfway"))
        assert queued["results"][0]["trials"][0]["answer"] == "It is 180."
        assert holds(halfway["results"], [result]) and halfway["comparisons"][0]["pairs"] == 1
        assert len(model_server.requests) == 1

        # The old failure is still told after an edit that cannot change what the agent does.
        server.post("/agents/faq/rollback", {"version": 2})
        server.patch("/agents/faq", {"channels": ["web"]})
        assert "test_failed" in [run["id"] for run in server.get("/agents/faq/gate")["runs"]]
