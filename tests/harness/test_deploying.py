"""What is said before a job runs, and the `harness` command."""

import os
import shutil

import pytest

from greenroom.agents.problems import SpecError
from greenroom.models.connection import Connection
from greenroom.runtime.harness.clis import CLIS
from greenroom.runtime.harness.settings import upstream_of
from tests.support.harnesses import IDS, harness_bundle, harness_connection, use_harnesses
from tests.support.jobs import run_job
from tests.support.parts import need
from tests.support.served import bundle_of

EVERYTHING = {
    "instructions": "Fill in {{name}}.",
    "execution": {
        "effort": "minimal",
        "max_output_tokens": 1000,
        "max_turns": 3,
        "prompt_cache": False,
    },
}
UNHONOURED = {
    "claude-code": ["effort 'minimal'"],
    "codex": ["max_output_tokens", "prompt_cache", "max_turns"],
    "hermes": ["prompt_cache", "max_turns"],
    "deepseek-harness": ["prompt_cache", "max_turns", "effort 'minimal'", "'{{'"],
}


async def test_a_deploy_says_what_the_cli_cannot_honour(each):
    assert await each.runner.warnings(each.bundle(), "stage") == []
    warnings = await each.runner.warnings(each.bundle(**EVERYTHING), "stage")
    for words, warning in zip(UNHONOURED[each.id], warnings, strict=True):
        assert words in warning and each.id in warning


async def test_a_deploy_says_that_the_cli_is_missing_or_on_another_wire(runner, model_server):
    spec = {"harness": {"id": "codex", "connection": "test"}}
    bundle = bundle_of(spec, connection=model_server.connection("chat"))

    missing, wire = await runner.warnings(bundle, "prod")

    assert "`greenroom harness install codex`" in missing and "only the responses wire" in wire


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("claude-haiku-4-5", None),
        ("anthropic/claude-sonnet-4.5", None),
        ("claude-sonnet-4-20250514", None),
        ("anthropic/claude-3.7-sonnet", None),
        ("anthropic/claude-opus-4.1", None),
        ("claude-opus-4-1", "max"),
        ("claude-opus-4-5", "high"),
        ("anthropic/claude-opus-4.6", "max"),
        ("claude-sonnet-4-6", "max"),
    ],
)
async def test_a_deploy_says_which_effort_claude_code_really_sends(
    runner, model_server, monkeypatch, model, sent
):
    use_harnesses(monkeypatch, "claude-code")
    spec = {"harness": {"id": "claude-code", "connection": "test"}, "execution": {"effort": "max"}}
    bundle = bundle_of(
        spec, connection=harness_connection("claude-code", model_server, model=model)
    )
    model_server.script("Ok.")

    await run_job(runner, bundle, "stage", "Go")
    warnings = await runner.warnings(bundle, "stage")

    assert model_server.requests[0].body.get("output_config", {}).get("effort") == sent
    words = {None: f"sends no effort to {model}", "high": f"for {model}, so it runs with 'high'"}
    assert [words[sent] in warning for warning in warnings] == [True] * (sent != "max")


async def test_claude_code_can_go_without_caching(runner, model_server, monkeypatch):
    use_harnesses(monkeypatch, "claude-code")
    model_server.script("Ok.", "Ok.")
    for cache in (True, False):
        bundle = harness_bundle("claude-code", model_server, execution={"prompt_cache": cache})
        await run_job(runner, bundle, "stage", "Go")

    assert [b"cache_control" in seen.raw for seen in model_server.requests] == [True, False]


@pytest.mark.parametrize("id", IDS)
def test_the_protocol_must_match(id):
    wrong = Connection("test", "anthropic" if id != "claude-code" else "openai", model="m")
    with pytest.raises(SpecError, match=f"{id} needs protocol"):
        bundle_of({"harness": {"id": id, "connection": "test"}}, connection=wrong)


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("", "https://api.deepseek.com/anthropic"),
        ("https://api.deepseek.com/v1/", "https://api.deepseek.com/anthropic"),
        ("https://gateway.example.com/v1", "https://gateway.example.com/v1"),
    ],
)
def test_deepseek_serves_messages_at_another_address(given, used):
    assert (
        upstream_of(CLIS["deepseek-harness"], Connection("d", "deepseek", given), "m").url == used
    )


def test_list_shows_what_is_installed(greenroom, monkeypatch):
    def rows():
        return [line.split() for line in greenroom("harness", "list").stdout.splitlines()]

    assert ["codex", CLIS["codex"].version, "openai", "no"] in rows()
    use_harnesses(monkeypatch, *IDS)
    assert [row[-1] for row in rows()[1:]] == ["yes"] * 4
    assert "already there" in greenroom("harness", "install", "codex").stdout


@pytest.mark.parametrize(
    ("npm", "words"),
    [("echo no such version; exit 1", "no such version"), ("exit 0", "does not start")],
)
def test_a_failed_install_leaves_nothing(greenroom, home, tmp_path, npm, words):
    need("bubblewrap", shutil.which("bwrap"))
    (tmp_path / "npm").write_text(f"#!/bin/sh\n{npm}\n")
    (tmp_path / "npm").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    assert words in greenroom("harness", "install", "codex", env=env, status=1).stderr
    assert os.listdir(home / ".local/share/greenroom/harnesses") == []
