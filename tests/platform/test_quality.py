"""Verdicts and feedback in both databases: their totals, replicas, retention and deletion."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

from greenroom.platform.backup.restore import restore
from greenroom.platform.backup.save import back_up
from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.metering.signals import erase_signals, store_verdicts
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.tables import run_feedback, run_verdicts, runs, signal_totals
from greenroom.platform.storage.types import now
from tests.support.platform import PlatformServer
from tests.support.quality import answered, counts, feedback
from tests.support.runs import tables_with

# The mock echoes, so a message decides its own verdict.
CALM = {"name": "calm", "expect_not_contains": "angry"}


@pytest.fixture
def faq(platform):
    platform.put("/settings", {"keep_production_text": True})
    platform.agent("faq", monitors=[CALM])
    platform.promote("faq")
    return platform


def test_rates_are_by_version_and_a_second_score_replaces_the_first(faq):
    first = [answered(faq, said=said) for said in ("fine", "angry", "fine", "fine")]
    for run, score in zip(first, (1, 1, 1), strict=False):
        feedback(faq, run, score, comment="Good.")
    feedback(faq, first[1], 0)
    brief = {"name": "brief", "expect_regex": "(?s)^.{0,999}$"}
    faq.patch("/agents/faq", {"monitors": [brief, CALM | {"name": "rare", "sample": 1e-9}]})
    faq.promote("faq")
    feedback(faq, answered(faq), 0)
    faq.deploy("faq")
    feedback(faq, faq.chat("faq", "angry")["run"], 1, env="stage")

    scored = {"brief": (1, 0, 0), "rare": (0, 0, 0), "calm": (3, 1, 0)}
    assert counts(faq) == scored | {None: (2, 2, 0)}
    assert counts(faq, env="stage") == {None: (1, 0, 0)}
    quality = faq.get("/agents/faq/quality")
    assert [each["sample"] for each in quality["monitors"]] == [1, 1e-9, None]
    rate = {"passed": 3, "failed": 1, "errors": 0, "rate": 0.75, "interval": [0.3006, 0.9544]}
    days = [rate | {"day": quality["until"]}]
    assert quality["monitors"][2]["versions"] == [rate | {"version": 1, "days": days}]
    versions = quality["feedback"]["versions"]
    assert [(v["version"], v["passed"], v["failed"]) for v in versions] == [(2, 0, 1), (1, 2, 1)]
    comments = dict(faq.sql(sa.select(run_feedback.c.id, run_feedback.c.comment)))
    assert [comments[run] for run in first[:2]] == ["Good.", None]
    faq.key("user", agents=["other"]).get("/agents/faq/quality", status=403)


def test_feedback_works_at_once_on_another_replica_and_counts_once(faq, start):
    with start(token=faq.token) as other, ThreadPoolExecutor(8) as pool:
        run = answered(faq)
        assert feedback(other, run, 1).json()["run"] == run
        list(pool.map(lambda n: feedback((faq, other)[n % 2], run, n // 2 % 2), range(24)))
        [(score,)] = faq.sql(sa.select(run_feedback.c.score))
        assert counts(other)[None] == (score, 1 - score, 0)


def test_the_totals_follow_a_repeated_write_and_an_erasure(faq):
    kept, erased = answered(faq, said="angry"), answered(faq)
    for run in (kept, erased):
        feedback(faq, run)
    before = counts(faq)
    rows = [row._asdict() for row in faq.sql(run_verdicts.select())]
    write = faq.core.database.record
    faq.run(write(lambda db: store_verdicts(db, [*rows, rows[0] | {"id": "run_gone"}])))
    assert counts(faq) == before == {"calm": (1, 1, 0), None: (0, 2, 0)}
    chosen = sa.select(runs.c.id).filter_by(id=erased)
    assert faq.run(write(lambda db: erase_signals(db, chosen))) == 1
    assert counts(faq) == {"calm": (0, 1, 0), None: (0, 1, 0)}


def test_text_goes_with_the_transcripts_and_the_rest_with_its_run(faq):
    def after(days):
        then = now() - timedelta(days=days)
        ages = run_feedback.c.at, run_verdicts.c.at, runs.c.started_at, signal_totals.c.day_ends
        for column in ages:
            faq.sql(column.table.update().values({column: then}))
        faq.run(sweep(faq.core.database))
        return [faq.sql(sa.select(c)) for c in (run_feedback.c.comment, run_verdicts.c.reason)]

    faq.put(
        "/settings", faq.get("/settings") | {"keep_transcripts_days": 10, "keep_usage_days": 40}
    )
    feedback(faq, answered(faq, said="angry"), comment="Rude.")
    scored = counts(faq)
    assert after(9) == [[("Rude.",)], [('The answer contains "angry", which it must not.',)]]
    assert (after(11), counts(faq)) == ([[(None,)], [(None,)]], scored)
    assert (after(41), faq.sql(signal_totals.select())) == ([[], []], [])


def test_a_comment_is_kept_with_text_off_but_not_on_a_run_that_was_erased(faq):
    faq.put("/settings", {"keep_production_text": False})
    run = answered(faq, user="ana")
    assert feedback(faq, run, comment="Rude.").json()["comment"] == "Rude."
    assert faq.get(f"/runs/{run}")["feedback"]["comment"] == "Rude."
    faq.post("/erasures", {"user": "ana"})
    assert feedback(faq, run, comment="Still rude.").headers["x-greenroom-ignored"] == "comment"
    assert faq.get(f"/runs/{run}")["feedback"]["comment"] is None


def test_a_backup_has_them_and_their_totals(faq, tmp_path):
    feedback(faq, answered(faq, said="angry"), comment="Rude.")
    before = counts(faq), faq.get("/runs")
    back_up(faq.config, faq.core.database.engine, tmp_path / "backup", with_key=True)
    copy = PlatformServer(tmp_path / "new", token=faq.token)
    engine = Database(copy.config.database).engine
    restore(copy.config, engine, tmp_path / "backup")
    engine.dispose()
    with copy:
        assert (counts(copy), copy.get("/runs")) == before


def test_they_go_with_their_agent(faq, monkeypatch):
    monkeypatch.setattr("greenroom.platform.runs.feedback.PATIENCE_S", 0)
    feedback(faq, run := answered(faq, said="Zebra"), comment="Rude.")
    assert counts(faq) == {"calm": (1, 0, 0), None: (0, 1, 0)}
    assert "run_texts" in tables_with(faq, "Zebra")
    faq.delete("/agents/faq")
    assert not tables_with(faq, "Zebra")
    assert [faq.sql(t.select()) for t in (run_feedback, run_verdicts, signal_totals)] == [[]] * 3
    feedback(faq, run, status=404)
    faq.agent("faq", instructions="Another one.")
    feedback(faq, run, status=404)
