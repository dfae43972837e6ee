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

verify_sending() {
  say "the operator loses sight of the file, and the site sends its leases"
  stop operator
  serve operator env KUBECONFIG="$(dirname "$KUBECONFIG")/operator.conf" "$BPA" run --listen 127.0.0.1:8080
  expect_node a none
  serve sender "$BPA" send-leases site --leases "$WORK/leases"
  expect_lease a
  start_server 70 79 3600
  join a
  expect_lease a
}

enter_sandbox dnsmasq-base isc-dhcp-client
verify_following
# The shortest lease that dnsmasq gives.
verify_expiry 120
verify_sending
