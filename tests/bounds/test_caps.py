"""The caps themselves catch what they are for."""

import subprocess
import sys

import pytest

from tests.bounds.caps import capped, while_serving

pytestmark = pytest.mark.bounds


@pytest.mark.parametrize("code", ["while True: pass", "kept = b'x' * 2**28; input()"])
def test_a_process_past_a_cap_is_killed(code):
    command = [sys.executable, "-c", f"input()\n{code}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        caps = capped(process.pid, max_cpu_s=1, max_memory_mb=100)
        with pytest.raises(AssertionError, match="past the cap"), caps:
            process.stdin.write(b"\n")
            process.wait()


def test_an_ordinary_call_holds_up_nobody(server):
    with while_serving(server):
        assert server.chat("bystander", "Hello")["reply"] == "[mock:bystander] Hello"
