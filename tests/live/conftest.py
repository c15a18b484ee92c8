import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.command import wait_until
from tests.support.parts import ROOT

LIVE = ROOT / ".cache" / "live"


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """A real llama-server on SmolLM2, sampling greedily so that runs repeat."""
    assert (LIVE / "model.gguf").exists(), "the model is missing: run `make test-live`"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folder = tmp_path_factory.mktemp("llama")
    command = [LIVE / "llama/bin/llama-server", "--model", LIVE / "model.gguf", "--jinja"]
    command += ["--chat-template-file", Path(__file__).with_name("tools.jinja")]
    command += f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1".split()
    command += ["--ctx-size", "4096", "--predict", "80", "--temp", "0"]
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env={"HOME": folder}, stdout=output, stderr=output)

    def is_ready():
        assert server.poll() is None, log.read_text()
        with suppress(OSError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return direct.open(f"http://127.0.0.1:{port}/health").close() is None

    try:
        wait_until(is_ready)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(params=["chat", "responses", "messages"])
def connection(request, llama_url):
    protocol = "anthropic" if request.param == "messages" else "openai"
    return {"protocol": protocol, "base_url": llama_url, "wire": request.param, "model": "smollm2"}
