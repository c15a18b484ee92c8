#!/bin/sh
# actionlint, which checks the manual's workflow for GitHub Actions.
# It is conda-forge's build if a client for that is at hand, and otherwise Go builds it.
set -eu
target="$(cd "$(dirname "$0")/../.." && pwd)/.cache/parts/actionlint"
[ -e "$target/ready" ] && exit 0
rm -rf "$target"
mkdir -p "$(dirname "$target")"

if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --quiet --yes --prefix "$target" --override-channels --channel conda-forge \
        "actionlint>=1.7" >/dev/null
else
    GOBIN="$target/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
fi
"$target/bin/actionlint" -version >/dev/null
touch "$target/ready"
