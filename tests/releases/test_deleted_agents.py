"""What 0.1.0 left of the agents that it deleted passes to no other agent."""

import json
import sqlite3
from contextlib import closing

from tests.support.platform import PlatformServer
from tests.support.releases import RELEASES, unpack_database

LONG_AGO = "2020-01-01 00:00:00.000000"


def copy_row(db, table, **columns):
    row = dict(db.execute(f"SELECT * FROM {table}").fetchone()) | columns
    db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", list(row.values()))


def test_neither_a_later_agent_nor_one_that_has_taken_the_slug_gets_its_runs(tmp_path):
    with closing(sqlite3.connect(unpack_database(RELEASES[0], tmp_path / "data"))) as db, db:
        db.row_factory = sqlite3.Row
        for slug in ("gone", "faq"):
            when = {"started_at": LONG_AGO, "day": LONG_AGO[:10]}
            copy_row(db, "runs", id=f"run_of_{slug}", agent=slug, **when)
            copy_row(db, "audit", id=None, action="agent.delete", target=slug)
        copy_row(db, "budgets", id="budget_left", scope_type="agent", scope="gone", amount_usd=0)
        [own] = db.execute("SELECT count(*) - 1 FROM runs WHERE agent = 'faq'").fetchone()

    key = json.loads((RELEASES[0] / "facts.json").read_text())["admin_key"]
    with PlatformServer(tmp_path / "data", token=key) as server:
        assert [run["id"] for run in server.get("/runs?agent=gone")] == ["run_of_gone"]
        server.staged("gone")
        theirs = server.key("user", agents=["gone", "faq"])

        assert [run["agent"] for run in theirs.get("/runs")] == ["faq"] * own
        assert [row["group"] for row in theirs.get("/usage?days=3660")] == ["faq"]
        groups = {row["group"] for row in server.get("/usage?days=3660")}
        assert groups >= {"faq", "faq (deleted)", "gone (deleted)"}
        assert "gone" not in [budget["scope"] for budget in server.get("/budgets")]
        assert theirs.chat("gone", "Hi")["status"] == "done"
