"""Anthropic's Claude Code."""

import json
import re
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

_ID: Final = "claude-code"
# Seen in this version's requests. It takes an Opus 4 or 4.1 with no prefix for a newer model.
_NO_EFFORT = r"claude-3-|(claude-(haiku|sonnet)-4(-[05])?|.claude-opus-4(-[01])?)(?!-\d\b)"


def _launch(options: CliOptions) -> Launch:
    instructions, servers = f"{options.folder}/instructions.md", f"{options.folder}/mcp.json"
    flags = {
        "model": options.model,
        "effort": options.effort,
        "max-turns": options.max_turns,
        "append-system-prompt-file": instructions,
        "mcp-config": servers,
        "setting-sources": None if options.reads_project else "user",
        "output-format": "json",
        "permission-mode": "bypassPermissions",  # the sandbox is the boundary
        "disallowed-tools": "WebFetch,WebSearch",
    }
    env = {
        "ANTHROPIC_BASE_URL": PROXY,
        "ANTHROPIC_API_KEY": options.token,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": options.max_output_tokens,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": options.context_window,
        "CLAUDE_CODE_MAX_RETRIES": options.retries,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": 1,
        "ENABLE_TOOL_SEARCH": "false",  # it takes a beta that a gateway may not have
        "DISABLE_PROMPT_CACHING": None if options.prompt_cache else 1,
    }
    server = {"type": "http", "url": MCP_URL, "headers": options.headers}
    return Launch(
        [
            *("--print", "--no-session-persistence", "--strict-mcp-config"),
            *(f"--{name}={value}" for name, value in given(flags).items()),
        ],
        {name: str(value) for name, value in given(env).items()},
        {
            instructions: options.instructions,
            servers: json.dumps({"mcpServers": {MCP_NAME: server} if options.has_tools else {}}),
        },
    )


def _verdict(output: str) -> CliResult | None:
    for line in json_lines(output):
        if line.get("subtype") == "error_max_turns":
            return CliResult("limit", "")
        if line.get("type") == "result":  # its subtype is `success` after an API error too
            text = line.get("result") or " ".join(line.get("errors") or ())
            return CliResult("error" if line.get("is_error") else "done", text)
    return None


def _sent_effort(model: str, effort: str) -> str | None:
    name = model.lower().replace(".", "-")
    if re.search(_NO_EFFORT, name):
        return None
    return "high" if effort == "max" and "claude-opus-4-5" in name else effort


CLI = Cli(
    id=_ID,
    registry="npm",
    package="@anthropic-ai/claude-code",
    version="2.1.358",
    program=f"{INSTALLED}/{_ID}/node_modules/@anthropic-ai/claude-code-linux-*64/claude",
    wire="messages",
    launch=_launch,
    verdict=_verdict,
    nearest_effort={"minimal": "low"},
    sent_effort=_sent_effort,
)
