"""The edge of the workspace, its protected paths, and an isolated agent's worktree."""

import pytest

from greenroom.policy.actions import Command, Edit, Read
from greenroom.policy.modes import Mode
from greenroom.policy.scope import Scope
from tests.support.permissions import main_agent, runs, use, verdict


@pytest.fixture
def root(repo):
    repo.write("../outside/file", "elsewhere\n")
    links = {"out": "../outside", "dangling": "../new", "hidden": ".git", "in": "README.md"}
    for name, target in links.items():
        (repo.path / name).symlink_to(target)
    return repo.path


@pytest.mark.parametrize(("mode", "expected"), [("accept-edits", "ask"), (Mode.BYPASS, "allow")])
@pytest.mark.parametrize("name", ["../outside/file", "out/file", "dangling", "out/../repo2/a"])
def test_outside_the_workspace_asks_and_only_bypass_lifts_it(root, name, mode, expected):
    rights = main_agent(root, mode, allow=["*"])
    assert verdict(rights, "ReadFile", Read(root / name)) == expected
    assert verdict(rights, "WriteFile", Edit(root / name)) == expected
    assert runs(rights, f"echo x > {name}") == expected
    assert runs(rights, f"cat < {name}") == expected
    assert verdict(rights, "EditFile", Edit(root / "in")) == "allow"


@pytest.mark.parametrize(("mode", "expected"), [("accept-edits", "ask"), (Mode.BYPASS, "allow")])
@pytest.mark.parametrize(
    "name", [".agents/agents/a.md", ".git/config", ".mcp.json", "hidden/config", "sub/.GIT/config"]
)
def test_a_protected_path_asks_and_only_bypass_lifts_it(root, name, mode, expected):
    rights = main_agent(root, mode, allow=["*", f"Edit(./{name})"])
    assert verdict(rights, "WriteFile", Edit(root / name)) == expected
    assert runs(rights, f"echo x >> {name}") == expected
    assert verdict(rights, "ReadFile", Read(root / name)) == "allow"
    assert verdict(rights, "WriteFile", Edit(root / ".gitignore")) == "allow"


@pytest.mark.parametrize("mode", Mode)
def test_an_isolated_child_is_refused_the_main_checkout_in_every_mode(root, tmp_path, mode):
    (worktree := tmp_path / "worktree").mkdir()
    (worktree / "back").symlink_to(root)
    child = main_agent(root, mode, allow=["*"]).child("child", Scope(), None, worktree)
    for rights in (child, child.child("grandchild", Scope(), None)):
        for path in (root / "README.md", worktree / "back" / "README.md"):
            assert verdict(rights, "ReadFile", Read(path)) == "deny"
            assert str(worktree) in rights.decide("WriteFile", Edit(path)).reason
        assert verdict(rights, "Bash", Command("ls", root)) == "deny"
        assert verdict(rights, "ReadFile", Read(worktree / "a")) == "allow"


async def test_an_isolated_childs_commands_start_in_its_worktree_unconfined(root, tmp_path):
    (worktree := tmp_path / "worktree").mkdir()
    child = main_agent(root, Mode.BYPASS).child("child", Scope(), None, worktree)
    result = await use(child, "Bash", command=f"pwd; cat {root}/README.md")
    assert result.text == f"{worktree}\n# Sample"


def test_path_rules_follow_a_child_into_its_worktree(root, tmp_path):
    parent = main_agent(root, deny=["Read(./.env)"])
    child = parent.child("child", Scope(), None, tmp_path / "worktree")
    assert verdict(child, "ReadFile", Read(tmp_path / "worktree" / ".env")) == "deny"
