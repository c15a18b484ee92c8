"""What any release stored, this one opens whole."""

import hashlib
import json
import shutil
from importlib.metadata import version

import pytest

from greenroom.agents.mcp_server import McpServer
from greenroom.cli.credentials import saved_login
from greenroom.folders import state_dir
from greenroom.local.project import load_project
from greenroom.local.rewinding import Rewinder
from greenroom.local.testing.failures import LastFailures
from greenroom.platform.backup.restore import restore
from greenroom.platform.config import Config
from greenroom.platform.registry.vault import open_secrets
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.migrate import migrated
from greenroom.runtime.transcript import FORMAT
from greenroom.tools.mcp.oauth import signed_in
from greenroom.tui.state.draft import Draft
from greenroom.tui.state.history import InputHistory
from tests.support.command import Greenroom, wait_until
from tests.support.databases import POLL_S
from tests.support.end_users import complete
from tests.support.jobs import answer, stopped
from tests.support.model_server import KEY, call, say
from tests.support.platform import PlatformServer
from tests.support.releases import (
    RELEASES,
    WORKSPACE,
    as_if_just_stored,
    row_counts,
    unpack_database,
    unpack_workspace,
)
from tests.support.sandboxes import use_backend
from tests.support.sessions import opened

# The first release had no approvals, canaries, people, checkpoints or recordings.
since_the_second = pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def facts(release):
    return json.loads((release / "facts.json").read_text())


@pytest.fixture(params=["database", "backup, on PostgreSQL"])
def server(request, release, facts, tmp_path, model_server, shop, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", model_server.root)
    data = tmp_path / "data"
    if request.param == "database":
        url = f"sqlite:///{unpack_database(release, data)}"
    else:
        url = request.getfixturevalue("postgres").new_database()
    engine = Database(url).engine
    if request.param != "database":
        restore(Config(data_dir=data, database_url=url), engine, release / "backup.jsonl.gz")
    if "stored_at" in facts:
        with migrated(engine) as db:
            as_if_just_stored(db, release, facts["stored_at"], shop.url)
    engine.dispose()
    with PlatformServer(data, token=facts["admin_key"], database_url=url, poll_s=POLL_S) as server:
        yield server


@pytest.fixture
def project(release, repo):
    shutil.copytree(release / "dot-agents", repo.path / ".agents")

    def put(file, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(file.read_text().replace(WORKSPACE, str(repo.path)))

    return put


def test_this_release_is_stored():
    assert RELEASES[-1].name == version("greenroom"), "run python -m scripts.store_release"


def test_an_upgrade_loses_no_row(release, tmp_path):
    file = unpack_database(release, tmp_path / "data")
    before = row_counts(file)
    engine = Database(f"sqlite:///{file}").engine
    with migrated(engine):
        pass
    engine.dispose()
    after = row_counts(file)
    assert [table for table, rows in before.items() if after.get(table, 0) < rows] == []


def test_a_server_goes_on_where_it_stopped(server, facts, model_server):
    faq = server.get("/agents/faq")
    assert (faq["version"], len(faq["versions"])) == (3, 3)
    assert (faq["prod"]["version"], faq["prod"]["bundle"]) == (2, facts["bundle"])
    (tested,) = server.get("/tests?agent=faq")
    assert [case["status"] for case in server.get(f"/tests/{tested['id']}")["results"]] == [
        "passed"
    ]
    run = server.get(f"/runs/{facts['run']}")
    assert (run["tokens_in"], run["cost_usd"]) == (20, pytest.approx(0.00021)) and run["steps"]
    assert [budget["amount_usd"] for budget in server.get("/budgets")] == [20]
    core = server.core
    opened = server.run(core.database.read(lambda db: open_secrets(db, core.cipher, ["crm"])))
    assert opened["crm"].value == facts["secret"]

    # Production answers its old key, with its own prompt, skill, subagent and notes.
    model_server.script(
        call("memory__remember", content="Trains need a receipt too."),
        call("memory__recall", query="receipt"),
        call("ask_sums", message="90 + 90?"),
        "180",
    )
    model_server.respond(lambda seen: say("It is 180."))
    client = server.with_token(facts["website_key"]).openai("faq", "prod")
    answer = client.chat.completions.create(
        model="faq", messages=[{"role": "user", "content": "?"}]
    )
    assert answer.choices[0].message.content == "It is 180."
    assert facts["bundle"].startswith(answer.system_fingerprint)
    seen = model_server.requests[-1]
    assert seen.headers["Authorization"] == f"Bearer {KEY}"
    assert "Version two." in seen.system and "Be brief." in seen.system
    _, notes, report = seen.results
    assert "Taxis" in notes and "Trains" in notes and "180" in report

    # The gate refuses what is untested, still counts the old pass, and takes a new one.
    server.deploy("faq", "prod", status=409)
    [author] = server.get("/agents/faq/gate")["authors"]
    assert (author["id"], author["edits"]) == (server.get("/me")["key_id"], ["faq v3"])
    server.post("/agents/faq/rollback", {"version": 2})
    gate = server.get("/agents/faq/gate")
    assert (gate["bundle"], gate["obstacles"]) == (facts["bundle"], [])
    server.post("/agents/faq/rollback", {"version": 3})
    assert server.post("/agents/faq/ship")["bundle"] != facts["bundle"]
    assert server.deploy("faq", "prod", bundle="previous")["bundle"] == facts["bundle"]


@since_the_second
def test_what_waited_on_a_server_goes_on(server, facts, model_server, shop, monkeypatch):
    use_backend("bubblewrap", monkeypatch)
    model_server.respond(lambda seen: say(seen.results[-1] if seen.results else "It is 180."))
    ana = server.with_token(facts["login"])

    # The job has its log and its saved file. Its reply is sent, as is the outbox's message.
    [approval] = ana.get("/approvals")
    answer(ana, approval)
    assert stopped(server, facts["job"])["result"] == "Kept."
    wait_until(lambda: len(shop.bodies) == 2)
    sent = [json.loads(body) for body in shop.bodies]
    assert {each.get("type") or each["said"] for each in sent} == {"job.ended", "Kept."}
    assert {each["name"] for each in server.get("/triggers?agent=clerk&env=prod")} == {
        *("hook", "rare")
    }
    ana.post(f"/promotions/{facts['promotion']}", {"decision": "allow"})
    assert server.deploy("held", "prod")["version"] == 2

    # The canary keeps its tally, and a run its conversation, verdict and feedback.
    canary = server.get("/agents/desk/canary")
    [polite] = (signal for signal in canary["signals"] if signal["name"] == "polite")
    assert polite["production"]["runs"] + polite["canary"]["runs"] == 4
    run = server.get(f"/runs/{facts['rated_run']}")
    assert "A train?" in json.dumps(run["conversation"]) and run["feedback"] and run["verdicts"]

    # A stored response is continued, and a user token finds the documents.
    client = server.openai("desk", "prod")
    client.responses.create(input="Who?", previous_response_id=facts["response"], user="dana")
    assert model_server.requests[-1].user_texts == ["My name is Dana.", "Who?"]
    model_server.script(call("knowledge__search", query="kettle"))
    assert "kettle is blue" in complete(server.with_token(facts["user_token"]), "desk", "prod").text
    tested = server.post("/agents/desk/test")
    passed = {case["name"] for case in tested["results"] if case["passed"]}
    assert passed == {"Hotel?", "Flight?", "train"}


@since_the_second
async def test_a_workspace_keeps_all_that_the_terminal_stored(release, facts, tmp_path, model):
    root = tmp_path.resolve() / "shop"
    unpack_workspace(release / "workspace.tar.gz", root)
    assert InputHistory(root).step(-1, Draft("")).text == "Take notes."
    assert LastFailures(root).of("faq") == {"400"}
    assert saved_login().token == "a-made-up-token"
    assert await signed_in(
        McpServer(name="docs", transport="http", url=facts["mcp_url"])
    ).get_tokens()

    async with opened(root, resume="notes", trust=True) as session:
        assert (root / "notes.txt").exists()
        await Rewinder(session, None).undo()
    assert not (root / "notes.txt").exists()
    greenroom = Greenroom(root, forking=True)
    greenroom("worktrees", "apply", "builder")
    assert (root / "notes.txt").read_text() == "New.\n"

    replayed = greenroom("test", "faq", "--replay", "--json", status=1).json
    assert [case["status"] for case in replayed["results"]] == ["passed", "failed"]
    assert model.requests == []


def test_a_session_resumes_with_its_subagent(release, facts, project, greenroom, model):
    for log in (release / "session").iterdir():
        project(log, state_dir() / "sessions" / facts["session"] / log.name)
    follow_up = {"task_id": facts["task"], "description": "Again", "background": False}
    model.script(call("Task", prompt="Are you sure?", **follow_up), "Yes.", "It is sure.")
    resumed = greenroom("code", "--resume", "latest", "--trust", "-p", "Ask again.", "-o", "json")
    assert resumed.json["message"] == "It is sure." and "Warning" not in resumed.stderr
    main, scout, _ = model.requests
    assert ("assistant", "The scout says: Sample.") in main.entries
    assert "It is Sample." in main.results[0]
    assert scout.user_texts == ["What is the title?", "Are you sure?"]
    assert scout.tools == ["ReadFile"] and "# Sample" in scout.results[0]


async def test_a_session_can_be_rewound(release, facts, project, repo, model):
    for log in (release / "session").iterdir():
        project(log, state_dir() / "sessions" / facts["session"] / log.name)
    async with opened(repo.path, resume="latest") as session:
        messages, rewinder = list(session.thread.messages), Rewinder(session, None)
        (first, _), *_ = await rewinder.prompts()
        await rewinder.rewind(first, files=True, conversation=True)
        assert not any(message.role == "assistant" for message in session.thread.messages)
        await rewinder.redo()
        assert session.thread.messages == messages


async def test_a_resumed_session_keeps_its_lines_and_says_that_its_format_has_changed(
    release, facts, project, repo, model
):
    log = state_dir() / "sessions" / facts["session"] / "main.jsonl"
    project(release / "session" / log.name, log)
    written = log.read_text()
    for _ in range(2):
        async with opened(repo.path, resume="latest"):
            assert log.read_text().startswith(written)
    records = list(map(json.loads, log.read_text().splitlines()))
    formats = [each["format"] for each in records if each["type"] == "header"]
    assert formats == sorted({records[0]["format"], FORMAT})


async def test_a_trust_record_still_trusts_its_file_and_no_other_content(release, project, repo):
    assert (await load_project(repo.path)).untrusted
    name = hashlib.sha256(bytes(repo.path / ".agents/settings.json")).hexdigest()
    project(release / "trust.json", state_dir() / "trust" / f"{name}.json")
    assert not (await load_project(repo.path)).untrusted
    repo.settings(permissions={"allow": ["Bash(make deploy)"]})
    assert (await load_project(repo.path)).untrusted
