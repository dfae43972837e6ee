# shellcheck shell=bash
# From `kubectl apply` to three Ready nodes, against lab/bare-install.sh. The two take turns, on fresh hosts each time.

readonly ROUNDS=${BENCHMARK_ROUNDS:-3} LIMIT=1.5

# Both sides are timed by the same clock: when the cluster itself recorded its last node as Ready.
ready_at() {
  on_host 60 kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes -o json | jq -e '
    [.items[].status.conditions[] | select(.type == "Ready" and .status == "True").lastTransitionTime | fromdate]
    | select(length == 3) | max'
}

with_script() {
  quietly bare_install 10.244.0.0/16 "master-1=$(host_address 60)" "worker-1=$(host_address 61)" "worker-2=$(host_address 62)"
}

with_operator() {
  provision "$NAME" "{masters: $(nodes master-1=60), workers: $(nodes worker-1=61 worker-2=62)}"
  quietly kubectl wait --for=condition=Ready "provisioning/$NAME" --timeout="${VERIFY_TIMEOUT}s"
}

# measure script|operator
measure() {
  local started seconds
  start_hosts 60 61 62
  started=$EPOCHSECONDS
  "with_$1"
  await 300 "three Ready nodes" ready_at
  seconds=$(($(ready_at) - started))
  say "$1: $seconds s"
  echo $seconds >>"$SCRATCH/$1"
  clear_scenario
}

median() { jq -s 'sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2' "$SCRATCH/$1"; }

operator_reads_leases yes
for ((round = 0; round < ROUNDS; round++)); do
  measure script
  measure operator
done
ratio=$(jq -n "$(median operator) / $(median script)")
printf 'Median of %s: script %s s, operator %s s, ratio %.2f (limit %s)\n' "$ROUNDS" "$(median script)" "$(median operator)" "$ratio" $LIMIT
jq -en "$ratio <= $LIMIT" >/dev/null || die "the operator takes more than $LIMIT times as long as the script"
