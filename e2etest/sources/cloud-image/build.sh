#!/usr/bin/env bash
# usage: build.sh FILE. Builds a bootable qcow2 image with Debian's cloud kernel, cloud-init and sshd.
# It has no systemd or udev, which would take an emulated guest minutes to start.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=e2etest/common.sh
. "$here/../../common.sh"

image=$(realpath -m "$1")
work=$(mktemp -d "$image.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
cd "$work"

# shellcheck disable=SC2016 # mmdebstrap gives the hooks their $1
quietly unshare --mount mmdebstrap --mode=root --variant=apt --aptopt='Acquire::Languages "none"' \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
  --include=cloud-init,mount,openssh-server,sudo,busybox-static,grub-pc-bin,fdisk \
  --customize-hook="copy-in $here/finish.sh $here/init $here/cloud.cfg /root" \
  --customize-hook='chroot "$1" sh /root/finish.sh' \
  bookworm root "deb $("$REPO/scripts/tools.sh" --debian-mirror) bookworm main"

mv root/disk.raw .
quietly mke2fs -t ext4 -O ^has_journal -E offset=1048576,nodiscard -d root disk.raw 1000M
qemu-img convert -f raw -O qcow2 disk.raw disk.qcow2
mv disk.qcow2 "$image"
