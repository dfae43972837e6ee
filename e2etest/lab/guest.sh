# shellcheck shell=bash
# The kind `guest`: an emulated machine with a kernel of its own. Its container runs qemu. These functions run inside the lab.

# shellcheck disable=SC2034 # hosts.sh uses it
GUEST_BOOT_SECONDS=600

# make_guest_disks FOLDER: from the host's root. The files are sparse.
make_guest_disks() {
  cp "$1"/root/boot/vmlinuz-* "$1/kernel"
  cp "$1"/root/boot/initrd.img-* "$1/initrd"
  quietly mke2fs -t ext4 -d "$1/root" "$1/disk" 8G
  truncate -s 256M "$1/swap"
  quietly mkswap "$1/swap"
}

# on_guest N COMMAND...
on_guest() {
  local words=("${@:2}")
  ssh -F /dev/null -i "$BPA_LAB_STATE/id" -o IdentitiesOnly=yes -o BatchMode=yes -o StrictHostKeyChecking=no \
    -o UserKnownHostsFile=/dev/null -o LogLevel=error -o ConnectTimeout=30 -o ServerAliveInterval=20 \
    "root@$(host_address "$1")" "${words[*]@Q}"
}
