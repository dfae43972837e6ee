# shellcheck shell=bash
# An emulated machine joins as a worker, and reboots. It alone has a kernel of its own: cgroup v2, modules and swap.

boot_id() { on_host 18 cat /proc/sys/kernel/random/boot_id; }

has_rebooted() { matches . boot_id && not equals "$1" boot_id; }

expect_real_kernel() {
  expect "it has cgroup v2" on_host 18 test -e /sys/fs/cgroup/cgroup.controllers
  expect "its swap is on" on_host 18 grep -q ^/dev/ /proc/swaps
  expect "its modules are loaded" equals 3 on_host 18 grep -cE '^(br_netfilter|vxlan|overlay) ' /proc/modules
}

operator_reads_leases yes
start_hosts 17
start_hosts --kind guest 18
expect "br_netfilter is not loaded yet" on_host 18 test ! -e /proc/sys/net/bridge
provision "$NAME" "{masters: $(nodes master-1=17), workers: $(nodes guest=18)}"
verify
expect_real_kernel

say "Rebooting it"
before=$(boot_id)
on_host 18 systemctl reboot || true
await "$GUEST_BOOT_SECONDS" "the guest to come back" has_rebooted "$before"
verify
expect_real_kernel
