# shellcheck shell=bash
# Watches etcd's members while a run restarts them.

# The answer is this member's own, so an election does not count against it.
member_serves() {
  curl -fs -o /dev/null --max-time 3 --cacert "$SCRATCH/etcd/ca.crt" --cert "$SCRATCH/etcd/healthcheck-client.crt" \
    --key "$SCRATCH/etcd/healthcheck-client.key" "https://$1:2379/health?serializable=true"
}

# watch_quorum N...: notes each second how many of these hosts' members are away.
watch_quorum() {
  local n address away addresses=()
  for n; do addresses+=("$(host_address "$n")"); done
  on_host "$1" tar -C /etc/kubernetes/pki -c etcd | tar -C "$SCRATCH" -x
  while sleep 1; do
    away=0
    for address in "${addresses[@]}"; do member_serves "$address" || away=$((away + 1)); done
    printf '%(%T)T %s\n' -1 $away
  done >"$SCRATCH/members-away" &
  quorum_watcher=$!
}

expect_quorum_kept() {
  local times
  kill "$quorum_watcher"
  times=$(awk '$2 > 1 { print $1 }' "$SCRATCH/members-away" | xargs)
  [[ -z $times ]] || die "two etcd members were away at $times"
  times=$(grep -c ' 1$' "$SCRATCH/members-away") || die "no etcd member was seen to restart"
  say "ok: etcd has kept its quorum, and lacked one member at $times looks"
}
