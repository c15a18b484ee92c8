#!/bin/sh
# The published SQLite MCP server, in an environment of its own: it needs the 1.x SDK.
# 1.6.0 is the SDK of its release, which also makes it a real server from before the new revision.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
target=$root/.cache/parts/mcp-server-sqlite
[ -x "$target/bin/mcp-server-sqlite" ] && exit 0
"$root/.venv/bin/uv" venv --quiet --allow-existing --python "$root/.venv/bin/python" "$target"
"$root/.venv/bin/uv" pip install --quiet --compile-bytecode --python "$target/bin/python" \
    mcp-server-sqlite==2025.4.25 mcp==1.6.0 'pydantic>=2.10,<2.12'
