# shellcheck shell=bash
# From `kubectl apply` to three Ready nodes, and from an edit to a fourth, against lab/bare-install.sh. The two take
# turns, on fresh hosts each time.

readonly ROUNDS=${BENCHMARK_ROUNDS:-3} WORKERS=(worker-1=61 worker-2=62 worker-3=63)
declare -rA LIMITS=([install]=1.1 [add]=1.2)

# ready_at NODES. Both sides are timed by the same clock: when the cluster itself recorded its last node as Ready.
ready_at() {
  on_host 60 kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes -o json | jq -e --argjson count "$1" '
    [.items[].status.conditions[] | select(.type == "Ready" and .status == "True").lastTransitionTime | fromdate]
    | select(length == $count) | max'
}

# with_script install|add NODES
with_script() {
  local node arguments=(10.244.0.0/16)
  [[ $1 == install ]] || arguments=(--add "${arguments[@]}")
  for node in master-1=60 "${WORKERS[@]:0:$2-1}"; do arguments+=("${node%=*}=$(host_address "${node#*=}")"); done
  quietly bare_install "${arguments[@]}"
}

with_operator() {
  provision "$NAME" "{masters: $(nodes master-1=60), workers: $(nodes "${WORKERS[@]:0:$2-1}")}"
  quietly kubectl wait --for=condition=Ready "provisioning/$NAME" --timeout="${VERIFY_TIMEOUT}s"
}

# measure script|operator install|add NODES
measure() {
  local started=$EPOCHREALTIME seconds
  "with_$1" "$2" "$3"
  await 300 "$3 Ready nodes" ready_at "$3"
  # The cluster's times are cut to whole seconds, so they are half a second early on average.
  seconds=$(jq -n "($(ready_at "$3") + 0.5 - $started) * 10 | round / 10")
  say "$1, $2: $seconds s"
  echo "$seconds" >>"$SCRATCH/$1-$2"
}

median() { jq -s 'sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2' "$SCRATCH/$1"; }

operator_reads_leases yes
for ((round = 0; round < ROUNDS; round++)); do
  for side in script operator; do
    start_hosts 60 61 62 63
    measure $side install 3
    await 300 "the cluster to settle" on_host 60 kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system \
      wait --for=condition=Ready pods --all --timeout=20s
    measure $side add 4
    clear_scenario
  done
done
missed=
for work in install add; do
  ratio=$(jq -n "$(median operator-$work) / $(median script-$work)")
  printf '%s, median of %s: script %s s, operator %s s, ratio %.2f (limit %s)\n' \
    $work "$ROUNDS" "$(median script-$work)" "$(median operator-$work)" "$ratio" "${LIMITS[$work]}"
  jq -en "$ratio <= ${LIMITS[$work]}" >/dev/null || missed+=" $work"
done
[[ -z $missed ]] || die "the operator is over its limit for:$missed"
