"""Finding runs, by the API, the command and the console."""

import re
from datetime import timedelta
from html import unescape

import pytest

from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.console import Console
from tests.support.console_scene import traffic
from tests.support.end_users import complete
from tests.support.gateway import user
from tests.support.model_server import Turn, call
from tests.support.quality import answered, counts, feedback
from tests.support.runs import record
from tests.support.work import MAIN

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


def found(api, **query):
    return [run["id"] for run in api.get("/runs", params=query)]


def test_words_are_found_as_a_person_types_them(platform):
    platform.staged("faq")
    texts = ("L'Équipe is NOT here", "refunds for order #1042", "東京の猫カフェ", "50% of a_b, 'x'")
    team, refund, tokyo, odd = (platform.chat("faq", text)["run"] for text in texts)
    for query, runs in {
        "équipe": [team],
        "EQUIPE here": [team],
        "not": [team],
        "refund 1042": [refund],
        "104": [],
        "東京": [tokyo],
        "猫": [tokyo],
        "50% a_b": [odd],
        "%": [],
        "équipe OR refunds": [],
        '"équipe" NOT (here)* -is:': [team],
        "équipe & !here | \\ ' \0": [team],
        "terms:équipe": [],
        " ": [odd, tokyo, refund, team],
    }.items():
        assert found(platform, text=query) == runs, query
    assert found(platform.key("user", agents=["other"]), text="équipe") == []


def test_the_index_has_the_whole_conversation_and_goes_with_it(platform, model_server):
    platform.connect(model_server)
    platform.agent("sums", llm=MAIN, tools=[{"type": "builtin", "name": "calculator"}])
    platform.staged("faq", llm=MAIN, sub_agents=["sums"])
    model_server.script(call("ask_sums", message="Go"), call("calculator", expression="111*7"))
    model_server.respond(lambda seen: Turn("Bye."))
    history = [user("zanzibar"), {"role": "assistant", "content": "timbuktu"}, user("And?")]
    old, new = (complete(platform, "faq", messages=history).json()["id"] for _ in range(2))
    assert found(platform, text="zanzibar timbuktu 777 bye") == [old]

    platform.sql(tables.runs.update().filter_by(id=old).values(started_at=now() - timedelta(9)))
    platform.put("/settings", {"keep_transcripts_days": 7})
    platform.run(sweep(platform.core.database))
    assert found(platform, text="zanzibar") == [new]
    platform.delete("/agents/faq")
    assert found(platform, text="zanzibar") == [] and platform.sql(tables.run_texts.select()) == []


def test_each_filter_narrows_the_list(platform, model_server, greenroom):
    platform.connect(model_server)
    model_server.respond(lambda seen: Turn(status=400) if "break" in seen.last else Turn(seen.last))
    platform.staged("faq", llm=MAIN, monitors=[{"name": "polite", "expect_contains": "please"}])
    first = platform.promote("faq")["bundle"]
    platform.put("/agents/faq/text", {"keep": True})
    site = platform.key("invoke", name="Web site")
    rude, kind = answered(site, said="Now\x1b[2J", user="ana"), answered(site, said="Now please")
    between = now()
    platform.patch("/agents/faq", {"instructions": "Be brief."})
    platform.deploy("faq")
    complete(site, "faq", messages=[user("break")], status=502)
    feedback(site, rude, comment="Rude <b>")
    feedback(site, kind, 1)
    counts(platform)
    [broken] = found(platform, env="stage")

    console = Console(platform.url, platform.token)
    for query, runs in (
        ({"user": "ana"}, [rude]),
        ({"bundle": first[:8]}, [kind, rude]),
        ({"bundle": "%"}, []),
        ({"version": 2}, [broken]),
        ({"feedback": 0}, [rude]),
        ({"feedback": 1, "text": "now"}, [kind]),
        ({"monitor": "polite"}, [kind, rude]),
        ({"monitor": "polite", "verdict": "failed"}, [rude]),
        ({"monitor": "other"}, []),
        ({"error": "true"}, [broken]),
        ({"since": between.isoformat()}, [broken]),
        ({"until": between.isoformat()}, [kind, rude]),
    ):
        assert found(platform, **query) == runs, query
        page = console.http.get("/agents/faq/runs", params={"env": "", "user": ""} | query).text
        assert re.findall(r"/runs/(run_\w+)", page) == runs, query

    def ls(*flags, **options):
        return greenroom("runs", "ls", "faq", *flags, env=platform.env, **options)

    flags = ["-q", "now", "--user", "ana", "--bundle", first, "--version", "v1", "--since", "1h"]
    flags += ["--feedback", "bad", "--monitor", "polite", "--verdict", "failed", "--env", "prod"]
    _, line = ls(*flags, "--until", "2999-01-01").stdout.splitlines()
    assert line.startswith(rude) and "rated bad, failed polite" in line and "\x1b" not in line
    assert "like 2h" in ls("--since", "soon", status=2).stderr

    assert "no agent 'fqa'" in greenroom("runs", "usage", "fqa", env=platform.env, status=1).stderr
    shown = greenroom("runs", "show", rude, env=platform.env).stdout
    page = unescape(console.get(f"/agents/faq/runs/{rude}").text)
    for each in ("Web site", "Rude <b>", "polite", "please", "Now\\x1b[2J"):
        assert each in shown and each in page, each


def test_pages_miss_and_repeat_no_run_while_more_arrive(platform):
    platform.agent("faq")
    rows = traffic(["faq"], 120)
    for number, row in enumerate(rows):  # Many began at the same moment.
        row["started_at"] = rows[number // 7 * 7]["started_at"]
    record(platform, rows)
    whole, seen = found(platform, limit=1000), []
    assert found(platform, offset=50, limit=5) == whole[50:55]
    console, address = Console(platform.url, platform.token), "?env=prod"
    while address:
        page = console.get(f"/agents/faq/runs{unescape(address)}").text
        seen += re.findall(r"/runs/(run_\w+)", page)
        record(platform, [rows[0] | {"id": f"run_{len(seen)}", "started_at": now()}])
        address = next(iter(re.findall(r'href="([^"]*)">Older', page)), None)
    assert seen == whole
    assert "first page" in platform.get("/runs?before=run_0", status=422)["detail"]
