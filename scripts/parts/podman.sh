#!/bin/sh
# Podman, with a stand-in for the harness-base image that needs no image registry.
# Its settings and storage stay in .cache/parts/podman, apart from the machine's own.
set -eu
part="$(cd "$(dirname "$0")/../.." && pwd)/.cache/parts/podman"
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo

if ! command -v podman >/dev/null || ! command -v runc >/dev/null || [ ! -x /usr/sbin/debootstrap ]; then
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy \
        --no-install-recommends podman runc uidmap fuse-overlayfs debootstrap
fi

mkdir -p "$part"
cat >"$part/containers.conf" <<CONF
[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
CONF
cat >"$part/storage.conf" <<CONF
[storage]
driver = "overlay"
graphroot = "$part/storage"
rootless_storage_path = "$part/storage"
runroot = "/tmp/greenroom-podman-$(id -u)-$(echo "$part" | cksum | cut -d' ' -f1)"
[storage.options.overlay]
skip_mount_home = "true"
CONF
export CONTAINERS_CONF="$part/containers.conf" CONTAINERS_STORAGE_CONF="$part/storage.conf"
podman image exists harness-base && touch "$part/ready" && exit 0

system=$(mktemp -d)
trap '$sudo rm -rf --one-file-system "$system"' EXIT
chmod 755 "$system"
# Only the first stage: unpacking the packages is enough, and far quicker than configuring them.
$sudo /usr/sbin/debootstrap --foreign --variant=minbase --include=python3,python3-pytest,git \
    bookworm "$system" >/dev/null
if [ -L "$system/proc" ]; then # as debootstrap makes it inside a container
    $sudo rm "$system/proc" && $sudo mkdir "$system/proc"
fi
for package in "$system"/var/cache/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | $sudo tar -x --keep-directory-symlink -C "$system"
done
$sudo chroot "$system" python3 -m compileall -q /usr/lib/python3.11 /usr/lib/python3 >/dev/null || true
$sudo tar -c -C "$system" --exclude=./var/cache/apt --exclude=./debootstrap --exclude=./usr/share/doc . |
    podman import --quiet - harness-base
touch "$part/ready"
