#!/usr/bin/env bash
# The operator follows a real libvirtd, with an emulated guest that has a leased NIC, a bridged NIC and a guest agent.
set -euo pipefail
# shellcheck source=e2etest/sources/hypervisor.sh
. "$(dirname "$0")/hypervisor.sh"

readonly LEASED=02:00:00:00:00:0a BRIDGED=02:00:00:00:00:0b FORGED=02:00:00:00:00:0c
GUEST_INIT=$(realpath "$(dirname "$0")/guest-init")

build_guest() {
  local kernel file module
  kernel=$(find "$PACKAGES/boot" /boot -name 'vmlinuz-*-cloud-amd64' -print -quit)
  cp "$kernel" vmlinuz
  mkdir -p guest/{bin,dev,proc,sys}
  install "$GUEST_INIT" guest/init
  cp /usr/bin/busybox /usr/sbin/qemu-ga guest/bin
  ln -s busybox guest/bin/sh
  for file in $(ldd /usr/sbin/qemu-ga | grep -o '/[^ ]*'); do install -D "$file" "guest$file"; done
  for module in virtio{_ring,,_pci_modern_dev,_pci_legacy_dev,_pci,_console} {,net_}failover virtio_net dummy; do
    find "/usr/lib/modules/${kernel##*vmlinuz-}" -name "$module.ko*" -exec cp {} guest \; -printf '/%f\n'
  done >guest/modules
  (cd guest && find . | /usr/bin/busybox cpio -o -H newc >../initrd 2>/dev/null)
}

define_guest() {
  ip link add lan up type bridge
  cat >domain.xml <<XML
<domain type="qemu">
  <name>guest</name><memory unit="MiB">256</memory>
  <os>
    <type arch="x86_64" machine="pc">hvm</type><kernel>$WORK/vmlinuz</kernel><initrd>$WORK/initrd</initrd>
    <cmdline>console=ttyS0 loglevel=3 panic=-1 mitigations=off no_timer_check</cmdline>
  </os>
  <features><acpi/></features><on_reboot>destroy</on_reboot>
  <devices>
    <interface type="network"><source network="nat"/><mac address="$LEASED"/><model type="virtio"/></interface>
    <interface type="bridge"><source bridge="lan"/><mac address="$BRIDGED"/><model type="virtio"/></interface>
    <channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>
    <serial type="file"><source path="$WORK/console.log"/></serial>
    <controller type="usb" model="none"/><memballoon model="none"/>
  </devices>
</domain>
XML
  create_network
  quietly virsh define domain.xml
}

# Also true once the guest has crashed, so that nobody waits for it.
has_booted() { [[ $(virsh domstate guest) != running ]] || virsh domifaddr guest --source agent | grep -F "$FORGED"; }

enter_sandbox "${HYPERVISOR_PACKAGES[@]}" linux-image-cloud-amd64 busybox-static qemu-guest-agent
build_guest
isolate_libvirt

say "the operator starts before libvirtd"
start_operator --libvirt "kvm=$URI"
apply_cluster "leased=$LEASED" "bridged=$BRIDGED" "forged=$FORGED"
expect_message "cannot connect"

say "a guest boots"
start_libvirtd
define_guest
quietly virsh start guest
await "$BOOT_SECONDS" "the guest's agent" has_booted
[[ $(virsh domstate guest) == running ]] || die "the guest crashed: $(head -n 20 console.log)"
address=$(virsh net-dhcp-leases nat | grep -oE '192\.0\.2\.[0-9]+')
expect_node leased "libvirt $address"
expect_node bridged "libvirt 198.51.100.5"
expect_node forged none

say "libvirt's own lease file gives the same address"
"$BPA" hosts --offline --leases /var/lib/libvirt/dnsmasq | grep -F "$address " >/dev/null ||
  die "bpa hosts does not list the lease"

say "libvirtd hangs, and the operator goes on"
kill -STOP "${servers[libvirtd]}"
expect_message "has not answered"
apply_cluster "leased=$LEASED" "bridged=$BRIDGED" "added=$FORGED"
expect_node added none
expect_node leased "libvirt $address"

say "libvirtd restarts, and the guest stops while its lease lives on"
kill -KILL "${servers[libvirtd]}"
wait "${servers[libvirtd]}" 2>/dev/null || true
start_libvirtd
quietly virsh destroy guest
virsh net-dhcp-leases nat | grep -F "$address" >/dev/null || die "the lease is gone, so this proves nothing"
expect_node leased none
expect_node bridged none
