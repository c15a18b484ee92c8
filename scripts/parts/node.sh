#!/bin/sh
# Node 22 for the sandbox, installed as a user would, but into .cache/parts.
set -eu
root="$(cd "$(dirname "$0")/../.." && pwd)"
sh "$root/scripts/parts/bubblewrap.sh"
XDG_DATA_HOME="$root/.cache/parts/data" GREENROOM_SANDBOX=bubblewrap "$root/.venv/bin/greenroom" sandbox install
