"""The host believes nothing of what comes out of a sandbox."""

import asyncio
import subprocess

import pytest

from greenroom.sandbox import channel, process
from greenroom.sandbox.errors import SandboxEnded
from greenroom.sandbox.guest import wire
from greenroom.sandbox.local import LocalWorkspace

FIRST = 1 << 30
MESSAGES = {
    "too large": bytes([wire.REPLY]) + b"\xff" * 8,
    "too many fields": wire.message(wire.REPLY, FIRST, [b""] * 11),
    "no field": wire.message(wire.FAILED, FIRST, []),
    "no number": wire.message(wire.FAILED, FIRST, [b"x"]),
}


@pytest.mark.parametrize("name", MESSAGES)
async def test_a_bad_message_ends_the_sandbox_and_its_caller_is_told(name, monkeypatch):
    monkeypatch.setattr(channel, "_MOST_FIELDS", 10)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    echo = await asyncio.create_subprocess_exec("cat", **pipes)
    echo.stdin.write(MESSAGES[name])
    opened = channel.Channel(echo, lambda by_itself: asyncio.sleep(0))
    with pytest.raises(SandboxEnded, match="too large, or garbled"):
        await opened.ask(wire.BUSY)


async def test_a_query_that_prints_too_much_has_no_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "MOST_CAPTURED", 3)
    workspace = LocalWorkspace(tmp_path)
    assert await workspace.query("printf abc", tmp_path, timeout_s=60) == b"abc"
    assert await workspace.query("printf abcd", tmp_path, timeout_s=60) is None
