#!/bin/sh
# PgBouncer, a pooler in front of PostgreSQL. The tests start one of their own.
set -eu
command -v pgbouncer >/dev/null || [ -x /usr/sbin/pgbouncer ] && exit 0
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy pgbouncer
