"""A reviewer and a changelog writer, through the installed command."""

import json

import pytest

from tests.support.model_server import Call, call
from tests.support.permissions import snapshot
from tests.support.sessions import calls, play, seen_by, task
from tests.support.trapped_git import TRAPS, set_traps

CHANGELOG = {"description": "Drafts", "prompt": "Draft.", "tools": ["ReadFile", "Bash"]}
AGENTS = ("--agents", json.dumps({"changelog": {**CHANGELOG, "permissionMode": "read-only"}}))
READS = ["git log -p", "git diff", "git status && git blame README.md"]
WRITES = [
    *("touch f", "git commit -am x", "git config core.pager x", "echo $(touch f)"),
    *("git diff --output=f", "sort -o f README.md", "find . -name README.md -delete"),
    *("git log > f", "git log 2>> f", "git log | tee f", "cat <<E > f\nx\nE", "> README.md"),
    *("git -c diff.external='touch f' diff", "git diff --ext-diff", "GIT_TRACE=$PWD/f git log"),
]


@pytest.fixture(autouse=True)
def definitions(repo):
    tools = "ReadFile, GrepSearch, GlobSearch, Bash"
    repo.agent("reviewer", tools=tools, permissionMode="read-only", maxTurns=30)
    repo.settings(permissions={"allow": ["*", "Bash", "Bash(touch:*)", "WriteFile"]})


@pytest.mark.parametrize("name", ["reviewer", "changelog"])
@pytest.mark.parametrize("delegated", [False, True])
def test_they_read_git_and_cannot_write_by_any_route(repo, greenroom, model, name, delegated):
    sprung = set_traps(repo, *TRAPS)
    before = snapshot(repo.path)
    attempts = [Call("Bash", {"command": line}) for line in READS + WRITES]
    attempts.append(Call("WriteFile", {"path": "f", "content": ""}))
    play(model, go=[calls(task("work", name)), "end"], work=[calls(*attempts), "done"])
    flags = ("--agent", name, "-p", "work")
    if delegated:
        flags = ("--permission-mode", "bypass-permissions", "--allowedTools", "Bash", "-p", "go")
    greenroom("code", *AGENTS, "--trust", *flags)
    log, diff, status, *refused = seen_by(model, "work")[-1].results
    assert "Start the project" in log and "+# Changed" in diff and "modified:" in status
    assert [" was denied: " in text for text in refused] == [True] * (len(WRITES) + 1)
    assert snapshot(repo.path) == before and not sprung.exists()


@pytest.mark.parametrize(
    "flags", [("--allowedTools", "Bash(touch f)"), ("--permission-mode", "bypass-permissions")]
)
def test_the_command_line_lifts_the_ceiling_under_agent(repo, greenroom, model, flags):
    model.script(call("Bash", command="touch f"), "done")
    greenroom("code", "--agent", "reviewer", "-p", "go", *flags)
    assert (repo.path / "f").exists()


def test_a_deny_rule_in_settings_keeps_a_file_out_of_the_review(repo, greenroom, model):
    repo.write(".env", "TOKEN=hunter2\n")
    repo.settings(permissions={"deny": ["ReadFile(./.env)"]})
    repo.commit()
    model.script(call("Bash", command="git show"), "done")
    greenroom("code", "--agent", "reviewer", "-p", "go")
    (shown,) = model.requests[-1].results
    assert "reviewer.md" in shown and "hunter2" not in shown
