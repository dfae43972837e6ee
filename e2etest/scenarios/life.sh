# shellcheck shell=bash
# Years of one site: the first release installs it, this one takes over, and events are drawn from LIFE_SEED. During most of
# them the operator or its Job is killed. LIFE_EVENTS is how many to draw, or their names.

# shellcheck source=e2etest/first-release.sh
. "$REPO/e2etest/first-release.sh"
# shellcheck source=e2etest/object-store.sh
. "$REPO/e2etest/object-store.sh"
# shellcheck source=e2etest/quorum.sh
. "$REPO/e2etest/quorum.sh"
# shellcheck source=e2etest/life/chance.sh
. "$REPO/e2etest/life/chance.sh"
# shellcheck source=e2etest/life/events.sh
. "$REPO/e2etest/life/events.sh"
# shellcheck source=e2etest/life/ledger.sh
. "$REPO/e2etest/life/ledger.sh"

# An upgrade of three masters takes nearly twenty minutes.
VERIFY_TIMEOUT=1800

readonly SEED=${LIFE_SEED:-1} PLAN=${LIFE_EVENTS:-12}
[[ $SEED =~ ^[1-9][0-9]{0,8}$ ]] || die "LIFE_SEED is not a number from 1 to 999999999"
if [[ $PLAN =~ ^[0-9]+$ ]]; then turns=$PLAN named=(); else read -ra named <<<"$PLAN" && turns=${#named[@]}; fi
for event in "${named[@]}"; do [[ " ${EVENTS[*]} " == *" $event "* ]] || die "LIFE_EVENTS has $event, which is none of: ${EVENTS[*]}"; done

declare -A host_of=([master-10]=10 [master-11]=11 [master-12]=12 [worker-13]=13) identity_of=()
# shellcheck disable=SC2034 # the files above use them
dice=$SEED last_host=13 moves=() deck=()

# Sets $event. Each kind comes once before any comes again, as far as it can happen.
draw_event() {
  local candidate possible=()
  for candidate in "${deck[@]}"; do ! can_happen "$candidate" || possible+=("$candidate"); done
  ((${#possible[@]})) || { deck=("${EVENTS[@]}") && draw_event && return; }
  draw "${possible[@]}"
  event=$drawn
  read -ra deck <<<"$(without "$event" "${deck[@]}")"
}

standing() {
  kubectl get provisioning "$NAME" -o json | jq -r '.metadata.generation as $generation | .status | select(.observedGeneration == $generation) |
    (.conditions | map({(.type): .}) | add) as $is | (.runs // [] | map(select(.result == "Failed")) | last.job) as $failed |
    [$is.Ready.reason, .health, .operation, $is.Stalled.status, $failed, .plan.id, (.failingMaintenance // [] | join(" ")),
      $is.Ready.message] | map(. // "") | join("|")'
}

# converge [COMMAND...]: plays the site's owner until the cluster is at rest and COMMAND succeeds. The owner approves only a
# plan that matches $approves, and retries only a run that was killed.
converge() {
  local deadline=$((SECONDS + VERIFY_TIMEOUT)) reason health operation stalled failed plan failing message last='' answered=''
  while ((SECONDS < deadline)); do
    sleep 2
    IFS='|' read -r reason health operation stalled failed plan failing message < <(standing) || continue
    [[ "$reason $health $operation" == "$last" ]] || say "$reason, ${health:-health unknown}${operation:+, $operation}: $message"
    last="$reason $health $operation"
    if [[ $reason == AwaitingApproval ]]; then
      [[ -n ${approves:-} && $message =~ $approves ]] || die "nobody has asked for this: $message"
      [[ $answered == "$plan" ]] || bpa approve "$NAME"
      answered=$plan
    elif [[ $stalled == True ]]; then
      [[ -z $failed || $answered != "$failed" ]] || continue
      grep -qxF "job $failed" "$SCRATCH/killed" || die "it has stalled: $message"
      # A kill excuses one stall.
      sed -i "s/^job $failed$/retried &/" "$SCRATCH/killed"
      bpa retry "$NAME"
      answered=$failed
    elif [[ $last == "Installed Healthy " && -z $failing ]] && "${@:-true}" &>/dev/null; then
      return
    fi
  done
  die "waited $VERIFY_TIMEOUT s for the cluster to converge${1:+ and for: $*}"
}

# A wipe would take the mark away, and a second join would make another Node.
check_identities() {
  local name identity
  expect_nodes "$(members | xargs)"
  for name in $(members); do
    [[ -v identity_of[$name] ]] || on_host "${host_of[$name]}" cp /proc/sys/kernel/random/uuid /var/lib/kubelet/life-mark
    identity=$(on_host "${host_of[$name]}" cat /var/lib/kubelet/life-mark && guest "$NAME" get node "$name" -o 'jsonpath={.metadata.uid}') ||
      die "$name has been wiped"
    [[ ${identity_of[$name]:=$identity} == "$identity" ]] || die "$name has been installed twice"
  done
}

quietly kubectl delete clusterbackups,clusterrestores --all
reserve_addresses
touch "$SCRATCH/killed"
load_first_release
use_first_release
start_hosts --kind python "${host_of[@]}"
# The logs lie elsewhere, since the installer looks for them when it replaces a static pod.
provision "$NAME" "{kubernetesVersion: \"$KUBERNETES_PREVIOUS\", masters: $(entries master), workers: $(entries worker),
  vars: (\$vars * {kubeadm_cluster_config: {etcd: {local: {extraArgs: [$FSYNC]}}},
    kubeadm_kubelet_config: {podLogsDir: \"/var/log/site\"}})}"
await_reason "$NAME" Installed
start_ledger
check_identities

use_this_release
converge
expect "the operator's upgrade has started no run" equals "kubeadm-$NAME" field "$NAME" '{.status.runs[*].job}'
start_store
store_secret "$SCRATCH/age-key"
edit '{backup: {secretName: "backup-store"}}'
converge equals Current condition "$NAME" BackupCurrent reason

for ((turn = 1; turn <= turns; turn++)); do
  event=${named[turn - 1]:-}
  [[ -n $event ]] || draw_event
  draw nothing operator job job
  victim=$drawn
  draw {0..30}
  say "== Seed $SEED, event $turn of $turns: $event. To be killed: $victim, after $drawn s"
  { [[ $victim == nothing ]] || strike "$victim" "$drawn"; } &
  striker=$!
  "$event"
  kill $striker 2>/dev/null || true
  converge
  verify
  expect_none_cordoned
  check_identities
  check_ledger
done
((turns < 6)) || [[ -s $SCRATCH/killed ]] || die "nothing was killed in $turns events"
say "Seed $SEED: $turns events, with $(wc -l <"$SCRATCH/killed") kills"
quietly kubectl delete clusterbackups --all
