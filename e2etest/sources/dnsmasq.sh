#!/usr/bin/env bash
# The operator follows the lease file of a real dnsmasq, which truncates and rewrites it in place.
set -euo pipefail
# shellcheck source=e2etest/sources/dhcp.sh
. "$(dirname "$0")/dhcp.sh"

start_server() {
  serve server dnsmasq --conf-file=/dev/null --keep-in-foreground --pid-file= --user=root --log-facility=- --port=0 \
    --no-ping --interface=lan --dhcp-authoritative --dhcp-range="192.0.2.$1,192.0.2.$2,$3" \
    --dhcp-leasefile="$WORK/leases/dnsmasq.leases"
}

enter_sandbox dnsmasq-base isc-dhcp-client
verify_following
# The shortest lease that dnsmasq gives.
verify_expiry 120
