#!/bin/sh
# Installs Greenroom outside the checkout, from a wheel and from a git URL, and uses each install.
# The git URL gives the last commit. Dependencies come from the published ranges, not the lock file.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
uv=$root/.venv/bin/uv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

"$uv" build --quiet --wheel --out-dir "$work/dist" "$root"
git clone --quiet "$root" "$work/clone"

for source in "$work"/dist/*.whl "git+file://$work/clone"; do
    echo "== $source"
    folder=$(mktemp -d -p "$work")
    chmod 755 "$folder"
    cd "$folder"
    "$uv" venv --quiet --python "$root/.venv/bin/python" venv
    "$uv" pip install --quiet --python venv/bin/python "$source"
    clean="env -i HOME=$folder PATH=$folder/venv/bin:/usr/bin:/bin LANG=C.UTF-8"

    $clean greenroom code -m mock -p hello </dev/null | grep '\[mock\] hello'
    echo 'instructions: Be brief.' >brief.yaml
    $clean greenroom test brief.yaml
    $clean python "$root/scripts/check_install.py"
done
