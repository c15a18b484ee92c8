"""Each trap is also sprung with plain git, so that none of them passes by being a dud."""

import pytest

from greenroom.sandbox.git import GitError, git
from tests.support.permissions import main_agent, snapshot, use
from tests.support.trapped_git import TRAPS, run_plainly, set_traps


@pytest.mark.parametrize(("key", "line"), TRAPS.items())
async def test_no_program_in_gits_config_runs(repo, key, line):
    sprung = set_traps(repo, key)
    before = snapshot(repo.path)
    result = await use(main_agent(repo.path, "read-only"), "Bash", command=line)
    assert not result.is_error, result.text
    for ours in line.split("; "):
        await git(repo.path, *ours.split()[1:])
    assert not sprung.exists() and snapshot(repo.path) == before
    run_plainly(repo, line)
    assert sprung.exists()


async def test_the_pager_is_off(repo):
    repo.git("config", "core.pager", "false")
    assert await git(repo.path, "var", "GIT_PAGER") == b"cat\n"


@pytest.mark.parametrize(
    "line",
    [
        "git diff > out; cat out",
        "g'i't diff > out; cat out",
        "git diff; [ -f out ]",
        "git 2>/dev/null --no-pager -C . diff",
        "(cd .git && git -C .. diff)",
        "echo é; git diff && sleep 0",
    ],
)
async def test_git_is_hardened_wherever_it_stands_in_a_line(repo, line):
    sprung = set_traps(repo, "diff.external")
    rights = main_agent(repo.path, allow=["Bash(sleep 0)", "Bash([ -f out ])"])
    assert "+# Changed" in (await use(rights, "Bash", command=line)).text
    assert not sprung.exists()


async def test_a_bare_repository_inside_the_workspace_is_not_entered(repo):
    repo.git("clone", "-q", "--bare", ".", "vendored")
    result = await use(main_agent(repo.path), "Bash", command="cd vendored && git log")
    assert "cannot use bare repository" in result.text
    with pytest.raises(GitError, match="cannot use bare repository"):
        await git(repo.path / "vendored", "log")


async def test_an_approved_commit_still_runs_the_repositorys_hooks(repo):
    repo.write(".git/hooks/pre-commit", "#!/bin/sh\necho checked\n").chmod(0o755)
    rights = main_agent(repo.path, allow=["Bash(git commit:*)"])
    result = await use(rights, "Bash", command="git status && git commit --allow-empty -m x")
    assert "checked" in result.text
