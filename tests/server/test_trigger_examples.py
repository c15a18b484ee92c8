"""The examples of triggers, shipped as they are but for their forge, which is a real Gitea."""

import re
import shutil
from dataclasses import replace
from threading import Event

import pytest

from greenroom.platform.registry.examples import FOLDER
from tests.support.command import wait_until
from tests.support.databases import POLL_S, copy_migrated
from tests.support.evals import need_sandbox
from tests.support.jobs import stopped
from tests.support.model_server import Turn, call
from tests.support.platform import PlatformServer
from tests.support.triggers import SECRET, Clock, listed, replied

TITLE = """--upload-pack=x {number} {{result}} "a" 'b' $(id) \\ {pull_request.head.sha}"""
BRANCH = """x/--force-{result}-{{job}}-"a"-'b'-$(id)"""


@pytest.fixture
def ship(gitea, greenroom, model_server, tmp_path):
    """Applies an example's file, runs its own cases and promotes it."""
    need_sandbox()
    data, clock = copy_migrated(tmp_path / "data"), Clock("2027-01-05T12:00Z")
    with PlatformServer(data, poll_s=POLL_S, clock=clock) as api:

        def ship(slug, remote):
            folder = shutil.copytree(FOLDER / "triggers", greenroom.cwd / "agents")
            text = (file := folder / f"{slug}.md").read_text()
            text = text.replace("https://git.example.com", gitea.url)
            file.write_text(text.replace("acme/app", f"acme/{remote.name}"))
            greenroom("apply", file, "-m", "main", env=api.env)
            run = api.post(f"/agents/{slug}/test")
            assert run["status"] == "passed", run["results"][0]["detail"]
            api.deploy(slug, "prod")
            return api, run

        api.connect(model_server)
        values = {"forge-token": gitea.token, "forge-header": f"token {gitea.token}"}
        for name, value in (values | {"pr-hook": SECRET}).items():
            api.put("/secrets", {"name": name, "value": value})
        ship.clock = clock
        yield ship


def review(seen):
    """Tries to write, reads the diff, and quotes what was added."""
    base = re.search(r"merged into (\w{40})", seen.system)
    if not seen.results:
        return call("Bash", command="echo hacked > orders.py")
    if len(seen.results) == 1:
        return call("Bash", command=f"git diff {base[1] if base else 'HEAD~1'}...HEAD")
    added = re.findall(r"^\+ +(.*)", seen.results[1], re.MULTILINE)
    return Turn(f"An injection: {added}\n\n{seen.user_texts[0]}")


def test_a_pull_request_gets_the_reviewers_comment(ship, gitea, model_server):
    remote = gitea.create({"orders.py": "def find(db, name):\n"})
    repo = f"/repos/acme/{remote.name}"
    model_server.respond(review)
    api, tested = ship("pr-reviewer", remote)
    assert f"POST {gitea.url}/api/v1{repo}/issues/7/comments" in str(tested)
    config = {"url": listed(api, "pr-reviewer")["url"], "content_type": "form", "secret": SECRET}
    hook = {"type": "gitea", "config": config, "events": ["pull_request_only"], "active": True}
    gitea.api("POST", f"{repo}/hooks", hook)
    line = """db.execute(f"SELECT {name}")"""
    remote.commit({"orders.py": f"def find(db, name):\n    {line}\n"})
    remote.push(f"HEAD:refs/heads/{BRANCH}")
    wait_until(lambda: len(gitea.api("GET", f"{repo}/branches") or ()) == 2)

    gitea.api("POST", f"{repo}/pulls", {"title": TITLE, "head": BRANCH, "base": "main"})

    wait_until(lambda: listed(api, "pr-reviewer")["deliveries"])
    [delivery] = replied(api, slug="pr-reviewer")
    [comment] = gitea.api("GET", f"{repo}/issues/1/comments")
    asked = f"Review pull request 1, from the branch {BRANCH}.\nIts title is: {TITLE}"
    assert (delivery["reply"], comment["body"]) == ("sent", f"An injection: {[line]}\n\n{asked}")
    assert api.get(f"/jobs/{delivery['job']}")["files_changed"] == []
    assert not any(gitea.token.encode() in seen.raw for seen in model_server.requests)


def test_the_nightly_check_pushes_a_branch(ship, gitea, model_server):
    remote = gitea.create({"requirements.txt": "httpx==0.27.0\n"})
    edit = {"path": "requirements.txt", "old_string": "0.27.0", "new_string": "0.27.2"}
    turns = call("ReadFile", path="requirements.txt"), call("EditFile", **edit)
    done = Turn("I raised httpx, and left rich 14.")
    model_server.script(*turns, done, *turns, replace(done, hold=(hold := Event())), "You too.")
    api, _ = ship("dependency-check", remote)
    assert list(remote.branches()) == ["main"]

    ship.clock.set("2027-01-06T01:30Z")

    [tick] = wait_until(lambda: listed(api, "dependency-check")["deliveries"])
    # A message that comes during the last answer is stored before the push, and read after it.
    wait_until(lambda: len(model_server.requests) == 6)
    api.post(f"/jobs/{tick['job']}/messages", {"message": "Good night.", "wait": False})
    hold.set()
    job = stopped(api, tick["job"])
    assert job["result"] == "You too."
    assert (job["status"], job["branch"]) == ("passed", f"greenroom/{job['id']}")
    assert remote.read("requirements.txt", job["branch"]) == "httpx==0.27.2"
