#!/bin/sh
# HAProxy, the TLS proxy in front of the console's two replicas. The tests start one of their own.
set -eu
command -v haproxy >/dev/null || [ -x /usr/sbin/haproxy ] && exit 0
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy haproxy
