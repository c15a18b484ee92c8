"""Nous Research's Hermes Agent."""

import shlex
from typing import Final

import yaml

from greenroom.models.calls import parse_arguments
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
)

_ID: Final = "hermes"
_LEAST_WINDOW = 64_000  # it refuses to start with less
_USUAL_WINDOW = 128_000

# It supports 3.11 to 3.13, so where Greenroom's own Python is newer, the system's runs it.
_FITS = "import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))"
_NONE_FITS = "It needs Python 3.11 to 3.13, as the Python of Greenroom or as /usr/bin/python3."
_PYTHON = (
    f"$(for each in python3 /usr/bin/python3; do $each -ISc '{_FITS}' 2>/dev/null "
    f"&& echo $each && exit; done; echo '{_NONE_FITS}' >&2; echo false)"
)

# PYTHONPATH would lend its modules to the agent's own commands. Left to itself, it also takes the
# task only as an argument, which has a size limit, and starts before its MCP servers answer.
_START = f"""\
import os, sys
sys.path.insert(0, "{INSTALLED}/{_ID}")
if os.environ.get("HERMES_IGNORE_RULES"):  # which a one-shot run does not heed
    from agent import prompt_builder, subdirectory_hints
    prompt_builder.build_context_files_prompt = lambda *args, **options: ""
    subdirectory_hints._HINT_FILENAMES.clear()
if "--version" not in sys.argv:
    sys.argv.append("--oneshot=" + sys.stdin.read())
    from tools.mcp_tool import discover_mcp_tools
    discover_mcp_tools()
from hermes_cli.main import main
main()
"""


def _launch(options: CliOptions) -> Launch:
    address = f"{PROXY}/v1"
    model = {
        "provider": "custom",
        "default": options.model,
        "base_url": address,
        "api_key": options.token,
        "api_mode": "chat_completions",
        "context_length": max(options.context_window or _USUAL_WINDOW, _LEAST_WINDOW),
        "max_tokens": options.max_output_tokens,
    }
    extra = given({"reasoning_effort": options.effort})  # one-shot runs skip its own setting
    servers = {MCP_NAME: {"url": MCP_URL, "headers": options.headers}} if options.has_tools else {}
    instructions = options.instructions.replace("${", "${DOLLAR}{")  # its settings expand variables
    config = {
        "model": given(model),
        "custom_providers": [{"name": "job", "base_url": address, "extra_body": extra}],
        # SOUL.md would be cut when long, and dropped when it looks like a prompt injection.
        "agent": {"environment_hint": instructions, "api_max_retries": options.retries + 1},
        "mcp_servers": servers,
        "tools": {"tool_search": {"enabled": "off"}},
        "security": {"tirith_enabled": False},  # a scanner that it would download
    }
    home = f"{options.folder}/.hermes"
    env = {"HERMES_HOME": home, "HERMES_DISABLE_LAZY_INSTALLS": "1", "DOLLAR": "$"}
    return Launch(
        [f"--toolsets={','.join(['file', 'terminal', *servers])}", "--usage-file=/dev/stdout"],
        env | ({} if options.reads_project else {"HERMES_IGNORE_RULES": "1"}),
        {f"{home}/config.yaml": yaml.safe_dump(config)},
    )


def _verdict(output: str) -> CliResult | None:
    """Reads the usage report and then the answer. Hermes exits with 0 after an API failure too."""
    head, end, text = output.partition("\n}\n")
    if (report := parse_arguments(head + end)) is None:
        return None
    if report.get("failed"):
        return CliResult("error", report.get("failure") or text)
    return CliResult("done" if report.get("completed") else "limit", text)


CLI = Cli(
    id=_ID,
    registry="pypi",
    package="hermes-agent[mcp]",
    version="0.19.0",
    program=f"{_PYTHON} -I -c {shlex.quote(_START)}",
    python=_PYTHON,
    wire="chat",
    launch=_launch,
    verdict=_verdict,
    lacks=("max_turns", "prompt_cache"),
)
