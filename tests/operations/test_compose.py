"""The Compose file's services, run as processes on loopback. No container is involved."""

import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.support.otlp import receiver
from tests.support.platform import Api
from tests.support.work import Echo, echo_cases, ended, halfway

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
TOKEN = "the-admin-token-of-the-tests"


@pytest.fixture
def up(greenroom, postgres):
    """Starts a service with its own command and variables, and a data folder of its own."""
    database = postgres.new_database()

    def up(name, **given):
        given |= {"GREENROOM_ADMIN_TOKEN": TOKEN, "GREENROOM_SECRET_KEY": f"vault-{TOKEN}"}
        service = SERVICES[name]
        env = {
            variable: re.sub(r"\$\{(\w+).*\}", lambda match: given.get(match[1], ""), value)
            for variable, value in service["environment"].items()
        }
        env |= {"GREENROOM_DATABASE_URL": database, "GREENROOM_DATA_DIR": name}
        command = [{"0.0.0.0": "127.0.0.1", "8090": "0"}.get(w, w) for w in service["command"]]
        process = stack.enter_context(greenroom.start(*command, "--log-level", "info", env=env))
        stack.callback(process.kill)
        api = Api(re.search(r"http://\S+", process.stdout.readline())[0], TOKEN, http)
        api.process = process
        probe = service["healthcheck"]["test"][-1].replace("http://127.0.0.1:8090", api.url)
        subprocess.run([sys.executable, "-c", probe], check=True)
        return api

    with ExitStack() as stack, httpx2.Client(verify=False, timeout=120) as http:
        yield up


def test_the_containerfile_copies_all_that_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extra = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    needed = {"pyproject.toml", "src", project["project"]["readme"], *extra}
    copied = re.findall(r"^COPY (.+) \S+$", (ROOT / "Containerfile").read_text(), re.MULTILINE)
    let_in = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert needed <= set(" ".join(copied).split()) & set(let_in)


def test_two_replicas_and_a_worker_ship_an_agent_and_the_worker_stops_gracefully(up, model_server):
    echo = Echo(model_server)
    first, second = up("replica-1"), up("replica-2")
    with receiver() as collector:
        worker = up("worker", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
        first.connect(model_server)
        first.agent("faq", llm={"connection": "main"}, tests=echo_cases("quick"))
        first.post("/agents/faq/ship")
        assert second.chat("faq", "Hello", "prod")["reply"] == "Hello"
        worker.get("/agents", status=404)
        metrics = worker.http.get(f"{worker.url}/metrics", headers=worker.headers).text
        assert 'agent="faq",channel="test",env="stage",status="done"} 1.0' in metrics

        begun = halfway(first, echo)
        worker.process.terminate()
        assert any('"Stopping."' in line for line in worker.process.stderr)
        echo.release()
        assert ended(second, begun)["summary"] == "2 passed"
        assert len(echo.asked("slow")) == 1
        assert worker.process.wait() == 0
    assert [s["greenroom.channel"] for s in collector.spans if not s.parent_span_id] == ["test"] * 3
