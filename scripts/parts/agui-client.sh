#!/bin/sh
# npm's AG-UI client, which checks the order of a stream's events by itself.
set -eu
root="$(cd "$(dirname "$0")/../.." && pwd)"
version=1.0.5
target="$root/.cache/parts/agui-client"
grep -qs "\"version\": \"$version\"" "$target/node_modules/@ag-ui/client/package.json" && exit 0
sh "$root/scripts/parts/node.sh"
mkdir -p "$target"
PATH="$root/.cache/parts/data/greenroom/sandbox/node/bin:$PATH" \
    npm install --silent --ignore-scripts --save-exact --prefix "$target" "@ag-ui/client@$version"
