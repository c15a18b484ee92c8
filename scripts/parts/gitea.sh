#!/bin/sh
# Gitea, the forge that the tests clone from and push to. They start a server of their own.
# It is conda-forge's build if a client for that is at hand, and otherwise its makers' own.
set -eu
target="$(cd "$(dirname "$0")/../.." && pwd)/.cache/parts/gitea"
[ -e "$target/ready" ] && exit 0
rm -rf "$target"
mkdir -p "$(dirname "$target")"

if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --quiet --yes --prefix "$target" --override-channels --channel conda-forge \
        "gitea>=1.25" >/dev/null
else
    version=1.25.1
    case $(uname -m) in aarch64 | arm64) machine=arm64 ;; *) machine=amd64 ;; esac
    file="gitea-$version-linux-$machine"
    mkdir -p "$target/bin"
    cd "$target/bin"
    curl -fsSL --remote-name-all "https://dl.gitea.com/gitea/$version/$file" \
        "https://dl.gitea.com/gitea/$version/$file.sha256"
    sha256sum --check --quiet "$file.sha256"
    install -m 755 "$file" gitea
    rm "$file" "$file.sha256"
fi
"$target/bin/gitea" --version >/dev/null
touch "$target/ready"
