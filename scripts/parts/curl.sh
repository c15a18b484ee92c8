#!/bin/sh
# curl, with which the tutorials call servers.
set -eu
command -v curl >/dev/null && exit 0
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy curl
