#!/bin/sh
# Runs inside the new system. Leaves /disk.raw, with a boot loader and one empty partition at 1 MiB.
set -eu
cd /root
mv cloud.cfg /etc/cloud/cloud.cfg
rm -f /etc/ssh/ssh_host_* /etc/hostname

# The kernel is only unpacked, since installing it would bring udev and build a large initramfs.
apt-get download "$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')"
dpkg-deb -x linux-image-*.deb kernel
mv kernel/boot/vmlinuz-* /boot/vmlinuz
mkdir -p initrd/bin initrd/dev initrd/new
for module in virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk failover \
  net_failover virtio_net rng-core virtio-rng qemu_fw_cfg fat vfat nls_cp437 nls_ascii; do
  find kernel -name "$module.ko" -exec cp {} initrd \; -printf '/%f\n'
done >initrd/modules
cp /bin/busybox initrd/bin
ln -s busybox initrd/bin/sh
install init initrd/init
install init /sbin/guest-init
(cd initrd && find . | busybox cpio -o -H newc >/boot/initrd)

cat >grub.cfg <<GRUB
linux (hd0,msdos1)/boot/vmlinuz console=ttyS0 loglevel=3 mitigations=off no_timer_check
initrd (hd0,msdos1)/boot/initrd
boot
GRUB
grub-mkimage -O i386-pc -p '(hd0,msdos1)/boot' -c grub.cfg -o core.img biosdisk part_msdos ext2 linux boot
cat /usr/lib/grub/i386-pc/boot.img core.img >/disk.raw
dd if=/dev/zero of=/disk.raw bs=1 seek=446 count=64 conv=notrunc
truncate -s 1G /disk.raw
echo 'start=2048, bootable' | sfdisk --wipe never /disk.raw
rm -r /root/* /etc/resolv.conf
