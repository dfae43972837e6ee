# shellcheck shell=bash
# The lab's namespaces, with a bridge, DHCP and the mirrors. Nothing links them to the machine's network.

# The first process of the namespaces. When it dies, the kernel ends every other one and drops their mounts and links.
serve_network() {
  ip link set lo up
  ip link add lab type bridge
  ip address add "$LAB_ADDRESS/24" dev lab
  ip link set lab up
  dnsmasq --conf-file=/dev/null --keep-in-foreground --pid-file= --user=root --log-facility=- --port=0 --no-ping \
    --interface=lab --dhcp-authoritative --dhcp-range="${LAB_ADDRESS%.*}.10,${LAB_ADDRESS%.*}.250,12h" \
    --dhcp-option=option:router --dhcp-option=option:dns-server --dhcp-leasefile="$BPA_LAB_STATE/dhcp/dnsmasq.leases" &
  busybox httpd -f -p "${BINARY_MIRROR#http://}" -h "$PREPARED/files" &
  serve_registry "${IMAGE_MIRROR#http://}" >/dev/null &
  while :; do
    sleep infinity &
    wait
  done
}

network_up() {
  local pid
  lab_pid >/dev/null && die "a lab is up already: run e2etest/lab.sh down"
  network_down
  mkdir -p "$BPA_LAB_STATE"/{dhcp,hosts}
  chmod 700 "$BPA_LAB_STATE"
  : >"$BPA_LAB_STATE/init"
  ssh-keygen -q -t ed25519 -N '' -C lab -f "$BPA_LAB_STATE/id"
  openssl rand -hex 12 | tr -d '\n' >"$BPA_LAB_STATE/password"
  (
    # The lab outlives this command, and must not keep its caller's locks and pipes open.
    for fd in /proc/"$BASHPID"/fd/*; do ((${fd##*/} < 3)) || eval "exec ${fd##*/}>&-"; done
    exec setsid unshare --net --mount --pid --fork --kill-child --mount-proc "$REPO/e2etest/lab.sh" call serve_network
  ) </dev/null &>"$BPA_LAB_STATE/network.log" &
  AWAIT_INTERVAL=0.1 await 30 "the lab's namespaces" pgrep -P $!
  pid=$(pgrep -P $!)
  echo "$pid $(start_time "$pid")" >"$BPA_LAB_STATE/init"
  AWAIT_INTERVAL=0.2 await 60 "the lab's mirrors" in_lab curl -fsS --fail-early "$IMAGE_MIRROR/v2/" "$BINARY_MIRROR/debian/Release"
}

network_down() {
  local pid
  [[ -e $BPA_LAB_STATE ]] || return 0
  [[ -e $BPA_LAB_STATE/init ]] || die "$BPA_LAB_STATE is not a lab's state: move it, or set BPA_LAB_STATE"
  if pid=$(lab_pid); then
    # Through runc, because a host's cgroups would outlive its processes.
    inside remove_all_hosts || say "could not remove every host"
    kill -KILL "$pid"
    AWAIT_INTERVAL=0.1 await 60 "the lab to end" lab_is_down
  fi
  rm -rf --one-file-system "$BPA_LAB_STATE"
}

lab_is_down() { ! lab_pid >/dev/null; }
