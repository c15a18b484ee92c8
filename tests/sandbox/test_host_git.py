"""Git as a worker runs it."""

import uvloop

from greenroom.sandbox.repositories import host_git
from tests.support.command import until


def test_git_may_end_before_it_is_given_its_input(tmp_path, monkeypatch):
    """As on a busy server, whose event loop refuses a write to a pipe that has closed."""
    start = host_git.start_process

    async def start_slowly(*args, **options):
        process = await start(*args, **options)
        await until(process.stdin.is_closing)
        return process

    monkeypatch.setattr(host_git, "start_process", start_slowly)
    assert uvloop.run(host_git.GitFolder(tmp_path).text("version")).startswith("git version")
