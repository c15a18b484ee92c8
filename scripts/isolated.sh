#!/bin/sh
# Runs a command that sees only its own processes and a loopback network of its own.
# The tests kill process trees and start other people's programs, which matters most under root.
# Where the namespaces are not to be had, as for an ordinary user, the command runs as it is.
set -eu
namespaces="unshare --pid --fork --kill-child --mount-proc --net"
$namespaces true 2>/dev/null || exec "$@"

# SIOCSIFFLAGS with IFF_UP, which spares us iproute2.
loopback_up='import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
# The shell stays as process 1, to collect orphans.
exec $namespaces sh -ec '"$0" -c "$1"; shift; "$@"; exit' \
    "$(dirname "$0")/../.venv/bin/python" "$loopback_up" "$@"
