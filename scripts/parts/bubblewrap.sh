#!/bin/sh
# The default sandbox.
set -eu
command -v bwrap >/dev/null && exit 0
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy bubblewrap
