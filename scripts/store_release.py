"""Stores a database, a backup, a session and a trust record that this release wrote.

Run it from the repository's root, at each release: python -m scripts.store_release
Every key and secret in them is made up here, and opens nothing else.
"""

import gzip
import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from benchmarks.measure import clean_folder
from greenroom.folders import state_dir
from tests.support.command import Greenroom
from tests.support.model_server import ModelServer, call, say
from tests.support.platform import PlatformServer
from tests.support.releases import FOLDER, MODEL_URL, WORKSPACE
from tests.support.repository import Repository

SECRET = "Bearer a-made-up-secret"
ANSWER = "The limit is 180."


def store_server(home, out, model):
    os.environ["HTTP_PROXY"] = model.root
    model.respond(lambda seen: say(ANSWER))
    with PlatformServer(home / "data") as server:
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
        facts = {"admin_key": server.token, "website_key": website.token, "secret": SECRET}
        facts |= {"bundle": shipped["bundle"], "run": chat["run"]}

    Greenroom(home)("backup", out / "backup.jsonl.gz", "--data-dir", "data", "--with-key")
    shutil.copy(home / "data/vault.key", out)
    with closing(sqlite3.connect(home / "data/greenroom.db")) as db:
        db.execute("VACUUM INTO ?", [str(home / "compact.db")])
    (out / "greenroom.db.gz").write_bytes(gzip.compress((home / "compact.db").read_bytes()))
    return facts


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


def main():
    target = FOLDER / version("greenroom")
    if target.exists():
        sys.exit(f"{target} exists. Delete it first, unless that version has been released.")
    with clean_folder() as home, ModelServer() as model:
        out = home / "stored"
        out.mkdir()
        facts = store_terminal(home, out, model) | store_server(home, out, model)
        (out / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")
        for file in filter(Path.is_file, out.rglob("*")):
            content = file.read_bytes()
            content = gzip.decompress(content) if file.suffix == ".gz" else content
            if any(os.fsencode(path) in content for path in (home, Path.cwd(), sys.prefix)):
                sys.exit(f"{file.name} holds a path of this machine, so nothing was stored.")
        shutil.copytree(out, target)


if __name__ == "__main__":
    main()
