# shellcheck shell=bash disable=SC2034 # the files that source this one use its settings
# A real libvirtd inside the sandbox, with emulated guests.

# shellcheck source=e2etest/sources/sandbox.sh
. "$(dirname "${BASH_SOURCE[0]}")/sandbox.sh"

readonly HYPERVISOR_PACKAGES=(libvirt-daemon libvirt-clients qemu-system-x86 dnsmasq-base iptables)
readonly URI='qemu+unix:///system?socket=/run/libvirt/libvirt-sock'
# Without KVM, on a loaded machine.
readonly BOOT_SECONDS=400

virsh() { command virsh --quiet --connect "$URI" "$@"; }

# libvirtd gets folders of its own, and a /sys that shows these links and none of the machine's cgroups.
isolate_libvirt() {
  local dir
  mkdir etc etc-work
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$WORK/etc,workdir=$WORK/etc-work" /etc
  for dir in /var/{lib,log,cache}; do mount -t tmpfs tmpfs "$dir"; done
  mount -t sysfs sysfs /sys
  # A virtual machine may offer a KVM that never starts a guest.
  [[ ! -e /dev/kvm ]] || mount --bind /dev/null /dev/kvm
  mkdir -p /etc/libvirt
  mount -t tmpfs tmpfs /etc/libvirt
  # Debian's libvirtd looks its own user up before it reads qemu.conf.
  getent passwd libvirt-qemu >/dev/null || echo 'libvirt-qemu:x:64055:64055::/:/bin/false' >>/etc/passwd
  getent group libvirt-qemu >/dev/null || echo 'libvirt-qemu:x:64055:' >>/etc/group
  printf '%s\n' user=\"root\" group=\"root\" security_driver=\"none\" dynamic_ownership=0 remember_owner=0 \
    'cgroup_controllers=[]' 'namespaces=[]' stdio_handler=\"file\" >/etc/libvirt/qemu.conf
  printf '%s\n' auth_unix_{rw,ro}=\"none\" >/etc/libvirt/libvirtd.conf
}

start_libvirtd() {
  serve libvirtd libvirtd
  await "$PATIENCE" libvirtd virsh version
}

create_network() {
  cat >network.xml <<XML
<network>
  <name>nat</name><bridge name="virbr7" stp="off" delay="0"/><dns enable="no"/>
  <ip address="192.0.2.1" prefix="24"><dhcp><range start="192.0.2.10" end="192.0.2.99"/></dhcp></ip>
</network>
XML
  quietly virsh net-define network.xml
  quietly virsh net-start nat
}
