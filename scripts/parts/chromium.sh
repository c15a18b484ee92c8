#!/bin/sh
# The browser that the console's tests and screenshots use, and the fonts of the screenshots.
set -eu
command -v chromium >/dev/null && exit 0
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy \
    chromium fonts-inter fonts-jetbrains-mono
