"""Stores each format that this release writes, for later releases to open.

Run it from the repository's root, at each release: python -m scripts.store_release
With --again it replaces what it stored for a version that is not released yet.
Every key and secret in them is made up here, and opens nothing else.
"""

import asyncio
import base64
import binascii
import gzip
import json
import os
import re
import shutil
import socket
import sqlite3
import sys
import tarfile
import zlib
from contextlib import closing, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from benchmarks.measure import clean_folder
from greenroom.cli.credentials import Login, save_login
from greenroom.folders import state_dir
from greenroom.platform.maintenance.rotation import sealed_columns
from greenroom.platform.maintenance.startup import read_key
from greenroom.platform.storage.cipher import VaultKey
from greenroom.platform.storage.tables import metadata
from greenroom.platform.storage.types import now
from greenroom.policy.modes import Mode
from greenroom.tui.state.draft import Draft
from greenroom.tui.state.history import InputHistory
from tests.support import triggers
from tests.support.command import Greenroom, wait_until
from tests.support.end_users import complete
from tests.support.files import upload_folder, write_files
from tests.support.jobs import stopped
from tests.support.mcp_servers.oauth import OAuthServer, signed_in
from tests.support.model_server import ModelServer, call, say
from tests.support.people import sign_in_as
from tests.support.platform import PlatformServer
from tests.support.promotions import waiting_promotion
from tests.support.releases import (
    FOLDER,
    MODEL_URL,
    RECEIVER,
    WORKSPACE,
    pack_workspace,
    row_counts,
)
from tests.support.repository import Repository
from tests.support.sessions import calls, opened, task
from tests.support.work import MAIN

SECRET = "Bearer a-made-up-secret"
ANSWER = "The limit is 180."
DESK = """\
llm: {connection: main}
knowledge: [handbook]
monitors: [{name: polite, expect_not_contains: Go away}]
tests: [{file: cases.csv, columns: {input: Question}, expect_contains: '180'}]
"""
EMPTY_TABLES = {"work_progress", "worker_leases"}  # Every other one must have a row.


def store_server(home, out, model):
    os.environ["HTTP_PROXY"] = model.root
    model.respond(lambda seen: say(ANSWER))
    with PlatformServer(home / "data", poll_s=0.05) as server:
        server.connect(model, base_url=MODEL_URL, price_in_per_mtok=3, price_out_per_mtok=15)
        server.put("/secrets", {"name": "crm", "value": SECRET, "hosts": ["crm.invalid"]})
        server.post(
            "/catalog/skills", {"name": "tone", "description": "Style", "content": "Be brief."}
        )
        tool = {"name": "find", "url": "https://crm.invalid/", "headers": {"X-Key": "secret://crm"}}
        llm = {"connection": "main"}
        server.agent("sums", llm=llm, tools=[{"type": "builtin", "name": "calculator"}])
        server.agent("faq", llm=llm, instructions="Version one.")
        second = {"instructions": "Version two.", "skills": ["tone"], "tools": [tool]}
        second |= {"sub_agents": ["sums"], "memory": {"scope": "agent"}}
        second["tests"] = [{"name": "knows it", "input": "The limit?", "expect_contains": "180"}]
        server.patch("/agents/faq", second)
        shipped = server.post("/agents/faq/ship")
        server.patch("/agents/faq", {"instructions": "Version three, which is untested."})
        server.post("/budgets", {"scope_type": "agent", "scope": "faq", "amount_usd": 20})
        website = server.key("invoke", agents=["faq"])
        model.script(call("memory__remember", content="Taxis need a receipt."))
        chat = server.chat("faq", "Remember that taxis need a receipt.", "prod")
        model.script(call("ask_sums", message="90 + 90?"))
        server.chat("faq", "Twice 90?", "prod")
        facts = {"admin_key": server.token, "website_key": website.token, "secret": SECRET}
        facts |= {"bundle": shipped["bundle"], "run": chat["run"]}
        facts |= store_people(server) | store_traffic(server, home) | store_job(server, model)

    # With no worker its message stays unsent, and on this clock its token lasts.
    late = {"works": False, "clock": lambda: datetime(2100, 1, 1, tzinfo=UTC)}
    with server.replica(**late) as server:
        server.put("/secrets", {"name": "pager", "value": triggers.STAGE_SECRET})
        notify = {"url": RECEIVER, "secret": "secret://pager", "stage": {"url": RECEIVER}}
        server.staged("pager", llm=MAIN, notify=notify)
        paged = server.post("/agents/pager/job", {"task": "Go.", "wait": False})
        server.post(f"/jobs/{paged['id']}/cancel")
        shop = server.key("invoke", name="shop", names_users=True)
        facts["user_token"] = shop.post("/agents/desk/tokens", {"user": "dana"})["token"]
    facts["stored_at"] = now().isoformat()

    Greenroom(home)("backup", out / "backup.jsonl.gz", "--data-dir", "data", "--with-key")
    shutil.copy(home / "data/vault.key", out)
    with closing(sqlite3.connect(home / "data/greenroom.db")) as db:
        db.execute("VACUUM INTO ?", [str(home / "compact.db")])
    (out / "greenroom.db.gz").write_bytes(gzip.compress((home / "compact.db").read_bytes()))
    return facts


def store_people(server):
    """A person with a role and a login, a promotion that waits for her, and a deleted agent."""
    ana = sign_in_as(server, "ana")
    server.post("/roles", {"role": "admin", "person": "ana"})
    server.put("/settings", {"keep_production_text": True})
    server.agent("held")
    server.agent("gone")
    server.delete("/agents/gone")
    return {"login": ana.token, "promotion": waiting_promotion(server, "held")["id"]}


def store_traffic(server, home):
    """An agent with documents, a dataset and a canary, and what its callers leave behind."""
    files = {"desk.yaml": DESK, "cases.csv": "Question\nHotel?\nFlight?\n"}
    write_files(home / "files", files | {"handbook/tea.md": "# Tea\nThe kettle is blue."})
    greenroom = Greenroom(home / "files", server.env | {"NO_PROXY": "127.0.0.1"})
    greenroom("apply", "desk.yaml", "--prune", "shop")
    scripts = upload_folder(server, {"run.sh": b"true"})
    server.post("/catalog/skills", {"name": "run", "content": "Run it.", "files": scripts})
    server.post("/agents/desk/ship")
    limit = {"scope_type": "agent", "scope": "desk", "requests": 1000}
    server.post("/rate-limits", limit | {"per_user": True})

    def ask(route, **body):
        url = f"{server.gateway('desk', 'prod')}/{route}"
        return server.http.post(url, json=body, headers=server.headers).raise_for_status().json()

    response = ask("v1/responses", input="My name is Dana.", user="dana")["id"]
    run = server.chat("desk", "A train?", "prod")["run"]
    ask("feedback", run=run, score=1)
    server.post(f"/runs/{run}/case", {"name": "train", "expect_contains": "180"})
    server.post("/erasures", {"user": "forgotten"})
    server.patch("/agents/desk", {"instructions": "Be kind."})
    server.post("/agents/desk/ship", {"canary": 50})
    for number in range(4):
        complete(server, "desk", "prod", user=f"user-{number}")
    wait_until(lambda: scored_by_canary(server) == 4)
    return {"response": response, "rated_run": run}


def scored_by_canary(server):
    [polite] = (s for s in server.get("/agents/desk/canary")["signals"] if s["name"] == "polite")
    return polite["production"]["runs"] + polite["canary"]["runs"]


def store_job(server, model):
    """A webhook's job, which has saved a file and waits for approval. Its reply waits for it."""
    hook = triggers.webhook(reply={"url": RECEIVER, "body": {"said": "{result}"}})
    rare = {"name": "rare", "task": "Report.", "cron": "0 9 29 2 *"}
    asking = {"llm": MAIN, "sandbox": True, "permissions": {"ask": ["Bash"]}}
    triggers.shipped(server, hook, rare, slug="clerk", **asking)
    note = call("WriteFile", path="note.txt", content="Kept.")
    model.script(note, call("Bash", command="cat note.txt"))
    job = triggers.deliver(server, {"text": "Take a note."}, path="hooks/clerk/hook")["job"]
    assert stopped(server, job)["status"] == "waiting"
    return {"job": job}


async def store_workspace(home, out, model):
    """A named session with a checkpoint and a worktree, recordings, and two sign-ins."""
    del os.environ["HTTP_PROXY"]
    os.environ.update(model.env(), XDG_STATE_HOME=str(home / "state"))
    repo = Repository.create(home / "shop")
    repo.agent("builder", isolation="worktree")
    cases = [{"name": word, "input": "?", "expect_contains": word} for word in ("180", "400")]
    repo.agent("faq", tools=[], tests=cases)
    model.script(ANSWER, ANSWER)
    assert "2 runs recorded" in Greenroom(repo.path)("test", "faq", "--record", status=1).stderr
    repo.commit()

    edit = call("WriteFile", path="notes.txt", content="New.\n")
    model.script(edit, calls(task("Write it too.", "builder")), edit, "Written.", "Done.")
    async with opened(repo.path, mode=Mode.BYPASS, trust=True) as session:
        assert (await session.run("Take notes.")).text == "Done."
        session.rename("notes")
    InputHistory(repo.path).add(Draft("Take notes."))
    save_login(Login("https://greenroom.invalid", "a-made-up-token"))
    with OAuthServer() as mcp:
        await signed_in(mcp)
    pack_workspace(repo.path, out / "workspace.tar.gz")
    return {"mcp_url": mcp.url}


def store_terminal(home, out, model):
    repo = Repository.create(home / "project")
    repo.agent("scout", tools="ReadFile", permissionMode="read-only")
    repo.settings(permissions={"allow": ["Bash(make test)"]})
    greenroom = Greenroom(repo.path, model.env())
    greenroom("trust")
    task = {"description": "Find the title", "subagent_type": "scout", "background": False}
    model.script(
        call("Task", prompt="What is the title?", **task),
        call("ReadFile", path="README.md"),
        "It is Sample.",
        "The scout says: Sample.",
    )
    result = greenroom("code", "-p", "Ask the scout for the title.", "-o", "json").json

    def store(file, target):
        target.parent.mkdir(exist_ok=True)
        target.write_text(file.read_text().replace(str(repo.path), WORKSPACE))

    for log in state_dir().glob("sessions/*/*"):
        store(log, out / "session" / log.name)
    (record,) = state_dir().glob("trust/*")
    store(record, out / "trust.json")
    shutil.copytree(repo.path / ".agents", out / "dot-agents")
    return {"session": result["session_id"], "task": result["tasks"][0]["id"]}


def unpacked(content):
    """Yields the content, and all that is compressed or encoded in it."""
    yield content
    with suppress(zlib.error):
        yield from unpacked(zlib.decompress(content, wbits=32 + zlib.MAX_WBITS))
    for encoded in re.findall(rb"[\w+/]{40,}={0,2}", content):
        with suppress(binascii.Error):
            yield from unpacked(base64.b64decode(encoded))


def contents(out, database):
    """Yields each stored file, each file in the archive and each encrypted value, by name."""
    for file in filter(Path.is_file, out.rglob("*")):
        yield file.name, file.read_bytes()
    with tarfile.open(out / "workspace.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            yield member.name, archive.extractfile(member).read()
    key = VaultKey(read_key(out / "vault.key"))
    with closing(sqlite3.connect(database)) as db:
        db.row_factory = sqlite3.Row
        for column in sealed_columns():
            for row in db.execute(f"SELECT * FROM {column.table} WHERE {column} IS NOT NULL"):
                yield str(column), key.open(column, row).encode()


def check(home, out):
    counts = row_counts(home / "compact.db")
    if empty := {name for name in metadata.tables if not counts[name]} - EMPTY_TABLES:
        sys.exit(f"Nothing was stored, as these tables have no row: {', '.join(sorted(empty))}.")
    # A short host name occurs by chance in random bytes, so it counts only in a worker's name.
    host = socket.gethostname()
    own = (home, Path.cwd(), sys.prefix, host if len(host) > 5 else f"{host}-{os.getpid()}")
    told = re.compile(b"|".join(re.escape(os.fsencode(text)) for text in own))
    for name, content in contents(out, home / "compact.db"):
        for found in filter(None, map(told.search, unpacked(content))):
            sys.exit(f"Nothing was stored, as {name} holds {found[0].decode()} of this machine.")


def main():
    target = FOLDER / version("greenroom")
    if target.exists() and sys.argv[1:] != ["--again"]:
        sys.exit(f"{target} exists. If that version is not released yet, add --again.")
    with clean_folder() as home, ModelServer() as model:
        out = home / "stored"
        out.mkdir()
        facts = store_terminal(home, out, model) | store_server(home, out, model)
        facts |= asyncio.run(store_workspace(home, out, model))
        (out / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")
        check(home, out)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(out, target)


if __name__ == "__main__":
    main()
