import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families

from greenroom.platform.config import Config
from greenroom.platform.telemetry import metrics
from greenroom.platform.telemetry.logs import set_up_logs
from tests.support.command import wait_until
from tests.support.gateway import ask
from tests.support.model_server import Turn, call
from tests.support.platform import PlatformServer
from tests.support.replicas import ADMIN_TOKEN, replica


def test_each_request_and_run_is_a_json_line_with_no_secret(greenroom, model_server):
    vault_key, model_key = "plain-words-as-a-vault-key", "plain-words-as-a-model-key"
    with replica(greenroom, "--log-level", "debug", GREENROOM_SECRET_KEY=vault_key) as server:
        server.connect(model_server, api_key=model_key)
        server.put("/secrets", {"name": "crm", "value": "plain-words-as-a-secret"})
        server.staged("faq", llm={"connection": "main"})
        caller = server.key("user")
        model_server.script("plain-words-as-an-answer", Turn(status=400, error=f"No: {vault_key}"))
        run = caller.chat("faq", "plain-words-as-a-question")["run"]
        caller.chat("faq", "Again", status=502)
        for mistake in (caller.token, ADMIN_TOKEN, model_key):
            server.get(f"/agents/{mistake}", status=404)
        server.get("/agents/x?token=plain-words", status=422)
        server.stop()
        logs, raw = server.logs, server.stderr
    assert not [each for each in ("plain-words", ADMIN_TOKEN, caller.token) if each in raw]
    done, failed = (line for line in logs if line["logger"] == "greenroom.runs")
    assert done.items() >= {"run": run, "agent": "faq", "status": "done", "tokens_in": 10}.items()
    assert failed["level"] == "warning" and "No: [secret]" in failed["error"]
    requests = [(line["path"], line["status"]) for line in logs if "path" in line]
    assert ("/api/agents/faq/chat", 502) in requests and ("/api/agents/x", 422) in requests


def test_the_environment_sets_up_logs_and_metrics(greenroom):
    env = {"GREENROOM_LOG_LEVEL": "info", "GREENROOM_LOG_FORMAT": "text"}
    with replica(greenroom, GREENROOM_METRICS_TOKEN="for-prometheus", **env) as server:
        server.get("/agents")
        assert scrape(server, "for-prometheus")
        server.stop()
        [line] = [line for line in server.stderr.splitlines() if "/api/agents" in line]
    assert not line.startswith("{")


@pytest.mark.parametrize("as_json", [True, False])
def test_a_library_s_traceback_is_scrubbed_and_cannot_pose_as_a_line(
    tmp_path, capsys, monkeypatch, as_json
):
    for logger in (logging.getLogger(), logging.getLogger("greenroom")):
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(logger, "level", logger.level)
    url = "postgresql://me:open%20sesame@db/x"
    set_up_logs(Config(data_dir=tmp_path, database_url=url), "info", as_json=as_json)
    logging.captureWarnings(False)
    error = ValueError("with open sesame\n2030 ERROR forged \x1b[2J")
    logging.getLogger("library").error("At %s", url, exc_info=error, extra={"why": str(error)})
    logging.getLogger("library").info("A whole request")
    said = capsys.readouterr().err
    assert "ValueError" in said and "sesame" not in said and "\x1b" not in said
    assert len([line for line in said.splitlines() if not line.startswith(" ")]) == 1


def scrape(server, token=None, status=200):
    headers = {"Authorization": f"Bearer {token or server.token}"}
    response = server.http.get(f"{server.url}/metrics", headers=headers)
    assert response.status_code == status
    families = text_string_to_metric_families(response.text) if status == 200 else ()
    return {
        (sample.name.removeprefix("greenroom_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_runs_tokens_cost_tools_and_requests(tmp_path, model_server):
    with PlatformServer(tmp_path) as server:
        server.connect(model_server, model_name="big", price_in_per_mtok=1, price_out_per_mtok=2)
        calculator = {"type": "builtin", "name": "calculator"}
        server.staged("faq", llm={"connection": "main"}, tools=[calculator])
        model_server.script(call("calculator", expression="1+1"), "Two", Turn("A b", then="stall"))
        server.chat("faq", "Sum")
        with ask(server.openai("faq"), stream=True):
            found = scrape(server)
        expected = {
            ("runs_total", "faq", "chat", "stage", "done"): 1,
            ("tokens_total", "faq", "stage", "input"): 20,
            ("tokens_total", "faq", "stage", "output"): 10,
            ("cost_usd_total", "faq", "stage"): pytest.approx(40e-6),
            ("tool_calls_total", "faq", "stage", "ok"): 1,
            ("run_duration_seconds_count", "faq", "stage"): 1,
            ("model_call_duration_seconds_count", "main/big"): 2,
            ("http_requests_total", "200", "api"): 4,
            ("runs_in_flight",): 1,
            ("database_up",): 1,
        }
        assert {name: found.get(name) for name in expected} == expected
        wait_until(lambda: scrape(server)["runs_in_flight",] == 0)


def test_the_number_of_series_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_AGENTS", 2)
    with PlatformServer(tmp_path) as server:
        sizes = []
        for number in range(5):
            server.get(f"/made-up-{number}", status=404)
            server.staged(f"agent-{number}")
            server.chat(f"agent-{number}", "Hi")
            server.get("/me")
            sizes.append(len(found := scrape(server)))
    assert sizes[1] < sizes[2] == sizes[4]
    assert found["runs_total", "(other)", "chat", "stage", "done"] == 3


def test_the_metrics_token_opens_the_metrics_and_nothing_else(tmp_path):
    with PlatformServer(tmp_path, metrics_token="for-prometheus") as server:
        assert scrape(server, "for-prometheus")
        scrape(server, "another", status=401)
        server.with_token("for-prometheus").get("/me", status=401)
