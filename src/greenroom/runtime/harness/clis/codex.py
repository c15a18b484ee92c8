"""OpenAI's Codex CLI."""

import json
from typing import Final

from greenroom.runtime.harness.cli import (
    INSTALLED,
    MCP_NAME,
    MCP_URL,
    PROXY,
    Cli,
    CliOptions,
    CliResult,
    Launch,
    given,
    json_lines,
)
from greenroom.sandbox.workspace import WORKSPACE

_ID: Final = "codex"
_TOKEN = "GREENROOM_JOB_TOKEN"


def _launch(options: CliOptions) -> Launch:
    settings: dict[str, object] = {
        "model": options.model,
        "model_reasoning_effort": options.effort,
        "model_context_window": options.context_window,
        "developer_instructions": options.instructions,
        "sandbox_mode": "danger-full-access",  # the sandbox is the boundary
        "approval_policy": "never",
        "web_search": "disabled",
        "analytics.enabled": False,
        "features.plugins": False,  # they come from a catalog on the network
        "model_provider": "job",
        "model_providers.job.name": "job",
        "model_providers.job.base_url": f"{PROXY}/v1",
        "model_providers.job.env_key": _TOKEN,
        "model_providers.job.wire_api": "responses",
        "model_providers.job.request_max_retries": 0,  # the two kinds would multiply
        "model_providers.job.stream_max_retries": options.retries,
    }
    if not options.reads_project:
        settings |= {"project_doc_max_bytes": 0, "skills.include_instructions": False}
        settings[f'projects."{WORKSPACE}".trust_level'] = "untrusted"
    if options.has_tools:
        server = {"url": MCP_URL, "bearer_token_env_var": _TOKEN, "required": True}
        settings |= {f"mcp_servers.{MCP_NAME}.{key}": value for key, value in server.items()}
    # These JSON values are TOML too, once DEL is escaped.
    lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in given(settings).items())
    return Launch(
        ["exec", "--json", "--skip-git-repo-check", "--ephemeral", "-"],
        # It sets up `apply_patch` only if its home is outside the temporary folder.
        {_TOKEN: options.token, "CODEX_HOME": f"{options.folder}/.codex", "TMPDIR": "/dev/shm"},
        {f"{options.folder}/.codex/config.toml": "".join(lines).replace("\x7f", r"\u007f")},
    )


def _verdict(output: str) -> CliResult | None:
    answer = ""
    for line in json_lines(output):  # `error` items come in good runs too
        if line.get("item", {}).get("type") == "agent_message":
            answer = line["item"]["text"]
        elif line.get("type") == "turn.completed":
            return CliResult("done", answer)
        elif line.get("type") == "turn.failed":
            return CliResult("error", line["error"]["message"])
    return None


CLI = Cli(
    id=_ID,
    registry="npm",
    package="@openai/codex",
    version="0.177.3",
    program=f"{INSTALLED}/{_ID}/node_modules/@openai/codex-linux-*/vendor/*/bin/codex",
    wire="responses",
    launch=_launch,
    verdict=_verdict,
    lacks=("max_output_tokens", "max_turns", "prompt_cache"),
)
