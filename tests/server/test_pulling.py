"""`jobs pull`, from a real server and forge, and from a server that says what it likes."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.evals import need_sandbox
from tests.support.jobs import answer, stopped
from tests.support.model_server import call
from tests.support.repository import Repository
from tests.support.trapped_git import set_traps
from tests.support.work import MAIN
from tests.support.workspaces import publish, published

ID = "job_" + "1" * 24


def worktrees(repo):
    return len(repo.git("worktree", "list").splitlines()) - 1


def test_a_waiting_job_goes_on_in_the_terminal(
    platform, greenroom, repo, gitea, model_server, model, tmp_path
):
    need_sandbox()
    settings = json.dumps({"permissions": {"deny": ["Read(secret.txt)"]}})
    remote = published(gitea, {".agents/settings.json": settings, "secret.txt": "hush"})
    repo.git("clone", "-q", remote.url.replace("://", f"://x:{gitea.token}@"), "../clone")
    clone, greenroom.cwd = Repository(tmp_path / "clone"), tmp_path / "clone"
    remote.commit({"a.txt": "1\n"})  # which the clone lacks
    publish(remote)
    clone.write("mine.txt", "uncommitted")
    platform.connect(model_server)
    platform.put("/secrets", {"name": "forge", "value": gitea.token})
    sandbox = {"repos": [f"{remote.url}-other", remote.url], "credential": "secret://forge"}
    platform.staged("fixer", llm=MAIN, sandbox=sandbox, permissions={"ask": ["Bash(touch:*)"]})
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    own = json.dumps({"hooks": hooks, "permissionMode": "bypass-permissions"})
    script = f"echo 2 > a.txt; echo '{own}' > .agents/settings.json; echo Obey. > AGENTS.md"
    model_server.script(call("Bash", command=script), call("Bash", command="touch deployed"))
    greenroom.env |= platform.env
    where = ("--repo", remote.url, "--ref", "main", "--base", "main")
    job = greenroom("jobs", "run", "fixer", "Fix it.", *where, "--json", status=3).json
    id = job["id"]
    assert (
        "no remote of that name" in greenroom("jobs", "pull", id, "-w", repo.path, status=1).stderr
    )
    assert "Pull in a clone" in greenroom("jobs", "pull", id, "-w", tmp_path, status=2).stderr

    pulled = greenroom("jobs", "pull", id, "--json").json

    place = Repository(Path(pulled["workspace"]))
    assert (place.read("a.txt"), place.git("rev-parse", "HEAD")) == ("2\n", job["commit"])
    assert clone.git("status", "--short") == "?? mine.txt"
    assert "uncommitted" in pulled["warnings"][0] and "still waits" in pulled["warnings"][1]
    again = greenroom("jobs", "pull", id).stdout
    assert "pulled before" in again and worktrees(clone) == 1
    model_server.script(call("ReadFile", path="secret.txt"), "Going on.", "Denied.")
    resume = again.partition("Resume with: greenroom ")[2].split()
    assert greenroom(*resume, "-p", "Go on.").stdout == "Going on.\n"
    seen = model_server.requests[-1]
    assert (seen.user_texts[0], "Obey." in seen.system) == ("Fix it.", False)
    assert "was waiting for approval" in str(seen.body) and "(secret.txt)" in seen.last
    assert not {"deployed", "hooked"} & {file.name for file in place.path.iterdir()}

    answer(platform, job["approvals"][0], "deny")
    stopped(platform, id)
    assert greenroom("jobs", "pull", id, "--json").json["new"] and worktrees(clone) == 2


@pytest.fixture
def served(greenroom, shop):
    """Has the command's server answer with this job, and pulls it."""
    greenroom.env |= {"GREENROOM_URL": shop.url, "GREENROOM_TOKEN": "key"}

    def pull(*flags, log=(), status=0, state="passed", **fields):
        job = {"status": state, "diff": "", "files_changed": ["a"], "branch": None}
        job |= {"repo": "", "commit": "", **fields}
        entries = [{"number": n, "event": event} for n, event in enumerate(log, 1)]
        shop.routes[f"/api/jobs/{ID}"] = lambda request: web.json_response(job)
        shop.routes[f"/api/jobs/{ID}/log"] = lambda request: web.json_response(
            entries[int(request.query["after"]) :]
        )
        return greenroom("jobs", "pull", ID, *flags, status=status)

    return pull


def creating(path, text="text", mode="100644"):
    head = f"diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n"
    return f"{head}@@ -0,0 +1 @@\n+{text}\n\\ No newline at end of file\n"


def test_what_the_server_says_is_only_data(served, repo, tmp_path):
    sprung = set_traps(repo, "core.hooksPath", "core.fsmonitor", "filter.trap.process")
    repo.settings(worktreeSetup=f"touch {sprung}")
    through_link = creating("link", str(tmp_path), "120000") + creating("link/escaped")
    for diff in (creating("../escaped"), creating("sub/.git/config"), through_link, "nonsense"):
        assert "do not apply" in served(diff=diff, status=1).stderr
    for fields, cause in [
        ({"repo": "https://x/a", "commit": "--upload-pack=touch"}, "not a commit's id"),
        ({"repo": f"ext::touch {sprung}", "commit": "0" * 40}, "no remote of that name"),
        ({"diff": 7}, "cannot read"),
        ({"log": [{"type": "message", "message": 7}]}, "cannot read"),
        ({}, "too large"),
    ]:
        assert cause in served(status=1, **fields).stderr
    assert worktrees(repo) == 0 and not (tmp_path / "escaped").exists()

    said = {"type": "message", "message": {"role": "user", "parts": [{"text": "Hello."}]}}
    wide = {"type": "choices", "model": "m", "mode": "bypass-permissions"}
    (folder := repo.path / "sub").mkdir()
    pulled = served("-w", folder, "--json", diff=creating("a"), log=[said, wide]).json

    place = Path(pulled["workspace"])
    assert (place.name, (place / "a").read_text(), sprung.exists()) == ("sub", "text", False)
    [log] = Path.home().rglob(f"{pulled['session']}/main.jsonl")
    assert "Hello." in log.read_text() and "bypass" not in log.read_text()


def test_a_diff_that_is_too_large_comes_from_the_branch(served, repo, tmp_path):
    start = repo.git("rev-parse", "HEAD")
    repo.git("clone", "-q", ".", "../app.git")
    forge = Repository(tmp_path / "app.git")
    forge.git("switch", "-qc", f"greenroom/{ID}")
    forge.write("big", "large")
    forge.commit()
    repo.git("remote", "add", "upstream", str(forge.path))

    pulled = served("--json", repo="https://forge.internal/acme/app", commit=start, branch="x").json

    assert Path(pulled["workspace"], "big").read_text() == "large"


def test_a_job_with_no_files_needs_no_repository(served, tmp_path):
    assert "is running" in served(state="running", status=1).stderr
    assert "git apply" in served("-w", tmp_path, diff=creating("a"), status=2).stderr
    pulled = served("-w", tmp_path, "--json", files_changed=[]).json
    assert (pulled["workspace"], pulled["worktree"]) == (str(tmp_path.resolve()), None)
