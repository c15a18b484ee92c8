#!/bin/sh
# The named harness CLIs, or all four, installed as a user would, but into .cache/parts.
set -eu
root="$(cd "$(dirname "$0")/../.." && pwd)"
[ $# -gt 0 ] || set -- claude-code codex hermes deepseek-harness
sh "$root/scripts/parts/node.sh"  # which brings npm
XDG_DATA_HOME="$root/.cache/parts/data" GREENROOM_SANDBOX=bubblewrap "$root/.venv/bin/greenroom" \
    harness install "$@"
