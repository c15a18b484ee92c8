#!/bin/sh
# The four harness CLIs, installed as a user would, but into .cache/parts. Node brings npm.
set -eu
root="$(cd "$(dirname "$0")/../.." && pwd)"
sh "$root/scripts/parts/node.sh"
XDG_DATA_HOME="$root/.cache/parts/data" GREENROOM_SANDBOX=bubblewrap "$root/.venv/bin/greenroom" \
    harness install claude-code codex hermes deepseek-harness
