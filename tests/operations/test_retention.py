from datetime import timedelta

import pytest

from greenroom.platform.maintenance import retention
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.command import wait_until
from tests.support.console_scene import traffic
from tests.support.runs import record


def runs_aged(platform, *ages):
    platform.staged("faq")
    ids = [platform.chat("faq", "Hi")["run"] for _ in ages]
    platform.get("/runs")
    for id, days in zip(ids, ages, strict=True):
        started_at = now() - timedelta(days=days)
        platform.sql(tables.runs.update().filter_by(id=id).values(started_at=started_at))
    return ids


def test_transcripts_and_usage_each_go_at_their_own_age(platform, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    fresh, old, *_, ancient = runs_aged(platform, 6.9, 7.1, 20, 30, 39.9, 40.1)

    def sweep():
        return platform.run(retention.sweep(platform.core.database))

    assert sweep() == {}  # until the admin says so
    platform.put("/settings", {"keep_transcripts_days": 7, "keep_usage_days": 40})
    assert sweep() == {"run_traces": 5, "runs": 1}
    assert platform.get(f"/runs/{fresh}")["input"] == "Hi"
    assert platform.get(f"/runs/{old}")["input"] is None
    platform.get(f"/runs/{ancient}", status=404)


def test_a_day_s_totals_go_once_all_of_it_is_old(platform):
    ages = (39, 40, 41.01)
    runs = zip(traffic(["faq"], 3), ages, strict=True)
    record(platform, [run | {"started_at": now() - timedelta(days=age)} for run, age in runs])
    platform.put("/settings", {"keep_usage_days": 40})
    platform.run(retention.sweep(platform.core.database))
    assert platform.get("/usage?days=100")[0]["requests"] == 2


def test_a_server_sweeps_by_itself(start):
    with start() as first:
        runs_aged(first, 1, 100)
        first.put("/settings", {"keep_usage_days": 40})
        first.put("/settings", {"keep_usage_days": 5}, status=422)
    with start(token=first.token) as second:
        wait_until(lambda: len(second.get("/runs")) == 1)


@pytest.mark.parametrize(
    "table", [t for t in tables.metadata.sorted_tables if "expiry" in t.info], ids=str
)
def test_old_rows_take_their_children_along(table):
    keys = (key for other in tables.metadata.sorted_tables for key in other.foreign_keys)
    assert all(key.ondelete == "CASCADE" for key in keys if key.references(table))
