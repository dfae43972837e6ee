#!/usr/bin/env bash
# The operator follows the lease file of a real ISC dhcpd, which appends to it and renames a new one into place.
set -euo pipefail
# shellcheck source=e2etest/sources/dhcp.sh
. "$(dirname "$0")/dhcp.sh"

start_server() {
  cat >dhcpd.conf <<CONF
authoritative; ping-check false; min-lease-time $3; default-lease-time $3; max-lease-time $3;
on expiry { set note = "} gone"; }
subnet 192.0.2.0 netmask 255.255.255.0 { range 192.0.2.$1 192.0.2.$2; }
CONF
  touch leases/dhcpd.leases
  serve server dhcpd -4 -d --no-pid -cf dhcpd.conf -lf "$WORK/leases/dhcpd.leases" lan
}

enter_sandbox isc-dhcp-server isc-dhcp-client
verify_following
[[ -e leases/dhcpd.leases~ ]] || die "dhcpd never replaced its file"
verify_expiry 30
