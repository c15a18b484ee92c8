"""DeepSeek Harness, or dsh."""

import json
from typing import Any, Final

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

_ID: Final = "deepseek-harness"
_PROGRAM = "deepseek_harness_runtime/runtime/deepseek-harness-sdk-runtime-linux-*64"
_MODE = "danger-full-access"  # the sandbox is the boundary
_SWITCHED_OFF = (
    "session-log-deepseek",  # these two would add its log and plugin list to each request
    "plugin-package-inventory-deepseek",
    "session-title-llm",  # a model call for a title that nobody reads
    "tool-web",
)
_READING_THE_PROJECT = ("agent-instructions", "skill-filesystem")


def _launch(options: CliOptions) -> Launch:
    provider = {
        "baseURL": PROXY,
        "reasoningEffort": options.effort,
        "maxTokens": options.max_output_tokens,
        "defaultContextWindow": options.context_window,
        "retryPolicy": {"mode": "normal", "maxRetries": options.retries},
    }
    configs: dict[str, dict[str, Any]] = {
        "agent-default-model": {"provider": "deepseek-official", "model": options.model},
        "llm-deepseek": given(provider),
        "system-prompt": {"personaPrefix": options.instructions},
    }
    if not options.reads_project:  # It reads the `.env` of the folder that it starts in.
        configs["fs-sandbox"] = {"cwd": str(WORKSPACE)}
        configs["sandbox-policy"] = {"mode": _MODE, "workspaceRoot": str(WORKSPACE)}
    patch: list[dict[str, Any]] = [{"id": id, "config": each} for id, each in configs.items()]
    off = (*_SWITCHED_OFF, *(() if options.reads_project else _READING_THE_PROJECT))
    patch += [{"id": id, "disabled": True} for id in off]
    if options.has_tools:
        server = {"serverName": MCP_NAME, "url": MCP_URL, "headers": options.headers}
        config = {"transport": "streamable-http", "failOnStartupError": True, **server}
        client = {"id": "job-tools", "name": "@deepseek-ai/dsh-mcp-client", "config": config}
        patch.append({"insert": [client]})
    file = f"{options.folder}/patch.yml"
    return Launch(
        ["--profile", "headless", "--patch", file, "--json", "-"],
        {
            "DEEPSEEK_API_KEY": options.token,
            "DSH_HOME": f"{options.folder}/.dsh",
            "DSH_PERMISSION_MODE": _MODE,
            "DSH_TELEMETRY_MODE": "DISABLED",
        },
        {file: json.dumps(patch)},
        None if options.reads_project else options.folder,
    )


def _verdict(output: str) -> CliResult | None:
    reason: dict[str, Any] = {}
    for line in json_lines(output):
        if line.get("phase") == "turn_end":
            reason = line["reason"]
        elif line.get("type") == "final":  # it comes after a failure too
            if (kind := reason.get("kind")) in ("completed", "max-tokens"):
                return CliResult("done" if kind == "completed" else "limit", line["text"])
            return CliResult("error", reason.get("error", {}).get("message") or f"it ended: {kind}")
    return None


CLI = Cli(
    id=_ID,
    registry="pypi",
    package="deepseek-harness-runtime-bin",
    version="0.2.1rc2",
    program=f"{INSTALLED}/{_ID}/{_PROGRAM}",
    wire="messages",
    addresses={"https://api.deepseek.com": "https://api.deepseek.com/anthropic"},
    launch=_launch,
    verdict=_verdict,
    lacks=("max_turns", "prompt_cache"),
    nearest_effort={"minimal": "low", "medium": "high"},
    respelt={"{{": "{ {"},  # its prompt is a template with no escape
)
