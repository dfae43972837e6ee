#!/usr/bin/env bash
# usage: scenario.sh FILE. Runs one scenario inside a lab that has its management cluster; run.sh sees to that.
# A scenario's Provisioning is named after its file, and its hosts are numbered from 10.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=e2etest/lab/all.sh
. "$(dirname "$0")/lab/all.sh"
# shellcheck source=e2etest/stand-ins.sh
. "$REPO/e2etest/stand-ins.sh"
[[ -n ${BPA_IN_LAB:-} ]] || die "run this through e2etest/run.sh"

NAME=$(basename "$1" .sh)
SCRATCH=$(mktemp -d -p "$BPA_LAB_STATE")

# expect WHAT COMMAND...: status follows the cluster with a small delay, so this gives it a while.
expect() {
  await 120 "$@"
  say "ok: $1"
}

not() { ! "$@"; }

# matches REGEX COMMAND...
matches() {
  local actual
  actual=$("${@:2}") || return
  [[ $actual =~ $1 ]] || { echo "'$actual' does not match '$1'" && return 1; }
}

verify() { verify_cluster "$NAME" "$@"; }

# edit SPEC: merges a jq object into the spec.
edit() { quietly kubectl patch provisioning "$NAME" --type=merge -p "$(jq -cn "{spec: $1}")"; }

# bpa ARG...: the command line, as a user runs it.
bpa() { quietly "$BPA" "$@"; }

delete_provisioning() { quietly kubectl delete provisioning "$NAME" --ignore-not-found --timeout="${VERIFY_TIMEOUT}s"; }

# approve NODE: the plan that removes it.
approve() {
  await_reason "$NAME" AwaitingApproval
  expect "$1 stays until the plan is approved" guest "$NAME" get node "$1"
  bpa approve "$NAME"
}

# expect_nodes NAMES: the cluster has just these.
expect_nodes() { expect "the nodes are $1" equals "$1" guest "$NAME" get nodes -o 'jsonpath={.items[*].metadata.name}'; }

expect_none_cordoned() {
  expect "no node is left cordoned" equals "" guest "$NAME" get nodes --field-selector spec.unschedulable=true -o name
}

kept_data() { guest "$NAME" exec keeper -- cat /data/token; }

# start_keeper NODE: a pod whose data is gone if the pod is ever made again.
start_keeper() {
  quietly guest "$NAME" apply -f - <<YAML
{apiVersion: v1, kind: Pod, metadata: {name: keeper}, spec: {nodeName: $1, tolerations: [{operator: Exists}],
  volumes: [{name: data, emptyDir: {}}], containers: [{name: keeper, image: "$VERIFY_IMAGE", volumeMounts: [{name: data, mountPath: /data}],
    command: [sh, -c, "test -e /data/token || cp /proc/sys/kernel/random/uuid /data/token; exec sleep 1d"]}]}}
YAML
  expect "a pod has data of its own" kept_data
  kept_data >"$SCRATCH/$NAME.kept"
}

expect_data_kept() { expect "the pod has its data" equals "$(<"$SCRATCH/$NAME.kept")" kept_data; }

is_reset() {
  on_host "$1" sh -c '[ ! -e /etc/kubernetes/kubelet.conf ] && [ ! -e /var/lib/etcd/member ] && ! systemctl -q is-active kubelet'
}

kubelet_pid() { on_host "$1" systemctl show --value --property=MainPID kubelet; }

# The process is asked, since a new binary on the disk proves no restart.
running_kubelet() { on_host "$1" "/proc/$(kubelet_pid "$1")/exe" --version; }

agent_pid() { on_host "$1" systemctl show --value --property=MainPID bpa-agent; }

last_job() { field "$NAME" '{.status.runs[-1:].job}'; }

# kill_run WHAT COMMAND...: kills the running Job's pod as soon as COMMAND succeeds.
kill_run() {
  local killed_job
  AWAIT_INTERVAL=0.3 await "$VERIFY_TIMEOUT" "$@"
  killed_job=$(last_job)
  quietly kubectl delete pods -l "job-name=$killed_job" --now
  expect "the run is killed at $1" equals Failed field "$NAME" "{.status.runs[?(@.job=='$killed_job')].result}"
}

# Status tells of the failed run until the next has begun.
retry() {
  local failed
  failed=$(last_job)
  bpa retry "$NAME"
  await 120 "the next run" not equals "$failed" last_job
}

# kill_run_when WHAT COMMAND...: the same, and asks for the run again.
kill_run_when() {
  kill_run "$@"
  retry
}

# expect_failure WHAT REGEX: the run of the current spec fails with such a message.
expect_failure() {
  await_reason "$NAME" InstallFailed
  expect "$1" matches "$2" condition "$NAME" Ready message
}

# never_leaks WHAT REGEX: it is in no log, Event, ConfigMap, Job or status.
never_leaks() {
  local pod
  {
    kubectl get events,configmaps,jobs,provisionings -A -o yaml
    operator_logs -1
    for pod in $(kubectl get pods -l job-name -o name); do kubectl logs "$pod" --all-containers; done
  } >"$SCRATCH/public"
  not grep -E -e "$2" "$SCRATCH/public" || die "$1 leaked"
  say "ok: $1 is in no log, Event, ConfigMap or status"
}

scenario_hosts() { all_hosts | awk '$1 >= 10'; }

# Also run first, to clear what a failed run left for inspection.
clear_scenario() {
  local n
  for n in $(scenario_hosts); do remove_hosts "$n"; done
  edit '{deletionPolicy: "Release"}' &>/dev/null &
  wait $! || true
  delete_provisioning
  quietly kubectl delete baremetalhosts,pods,softwares,configmaps -l "lab=$NAME"
  # The hosts are gone, so nothing runs on the machines that these marks name.
  quietly kubectl delete configmaps -l bpa.akraino.org/record=released
}

# use_provisioning NAME: for a scenario whose Provisioning has another name.
use_provisioning() {
  NAME=$1
  clear_scenario
}

finish() {
  local n job
  thaw_manager
  for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
  if (($1)); then
    diagnose "$NAME" || true
    say "The operator's log"
    operator_logs 30 || true
    for n in $(scenario_hosts); do
      say "The journal of host $n"
      on_host "$n" journalctl --no-pager --lines=10 | cut -c1-300 || true
    done
  fi >&2
  # A verifier of an earlier release must not leave that to the next.
  [[ ! -e $SCRATCH/runs-first-release ]] || use_this_release
  rm -rf "$SCRATCH"
}
trap 'finish $?' EXIT

clear_scenario
ssh_secret ssh-key-secret "id_rsa=$BPA_LAB_STATE/id"
# shellcheck source=/dev/null
. "$1"
clear_scenario
