import os

import pytest

HOOKS = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}


def test_a_hook_runs_only_while_its_file_is_trusted(repo, greenroom):
    def runs(*flags):
        (repo.path / "ran").unlink(missing_ok=True)
        stderr = greenroom("code", "-m", "mock", "-p", "hi", *flags).stderr
        ran = (repo.path / "ran").exists()
        assert ("SessionStart hook (touch ran)" in stderr) is not ran
        return ran

    repo.settings(hooks=HOOKS)
    assert runs("--trust")
    assert "SessionStart hook (touch ran)" in greenroom("trust", "--list").stdout
    assert not runs()
    assert "Trusted 1 file" in greenroom("trust").stdout
    assert runs()
    assert "Revoked trust in 1 file" in greenroom("trust", "--revoke").stdout
    assert not runs()


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_at_a_terminal_it_asks_first(repo, greenroom, answer, status):
    repo.settings(hooks=HOOKS)
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as typed, open(terminal) as stdin:
        typed.write(answer)
        greenroom("trust", stdin=stdin, status=status)
    assert ("Nothing here is waiting" in greenroom("trust", "--list").stdout) is (status == 0)


def test_files_that_trust_brings_into_view_are_shown_too(repo, greenroom):
    repo.settings(agentDirs=["../team"])
    repo.write("../team/db.md", "---\nmcpServers:\n  - db: {command: serve}\n---\n")
    assert "MCP server db (serve)" in greenroom("trust").stdout
    assert "Nothing here is waiting" in greenroom("trust").stdout


def test_a_command_cannot_hide_part_of_itself(repo, greenroom):
    repo.settings(worktreeSetup="one\r\x1b[2K\ntwo")
    assert r"worktreeSetup (one\r\x1b[2K\ntwo)" in greenroom("trust", "--list").stdout
