# shellcheck shell=bash
# What a user of the lab does in its management cluster. These functions run inside the lab.

OPERATOR_LEASES=/srv/dhcp/dnsmasq.leases

# What container hosts on a shared kernel and disk need from the installer. docs/lab.md gives the reasons.
LAB_VARS='{
  "containerd_cri_options": {"restrict_oom_score_adj": true},
  "kubeadm_proxy_config": {"conntrack": {"maxPerCore": 0}},
  "kubeadm_kubelet_config":
    {"imageGCHighThresholdPercent": 100, "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"}},
  "kubeadm_ignore_preflight_errors": ["SystemVerification"]
}'

# operator_logs LINES: of both replicas.
operator_logs() { kubectl -n bpa-system logs -l app.kubernetes.io/name=bpa-operator --tail="$1"; }

await_operator() {
  kubectl -n bpa-system rollout status deployment/bpa-operator --timeout=240s >/dev/null && return
  kubectl -n bpa-system describe pods >&2
  operator_logs 30 >&2
  die "the operator did not start"
}

# operator_reads_leases yes|no: a lease outranks a BareMetalHost, so it would hide whether that source works.
operator_reads_leases() {
  local setting=BPA_LEASES-
  [[ $1 == no ]] || setting=BPA_LEASES=$OPERATOR_LEASES
  quietly kubectl -n bpa-system set env deployment/bpa-operator "$setting"
  await_operator
}

# ssh_secret NAME KEY=FILE
ssh_secret() { kubectl create secret generic "$1" --from-file="$2" --dry-run=client -o json | quietly kubectl apply -f -; }

# nodes NAME=HOST...: the JSON of spec.masters or spec.workers.
nodes() {
  local node
  for node; do jq -n --arg name "${node%=*}" --arg mac "$(host_mac "${node#*=}")" '{($name): {"mac-address": $mac}}'; done |
    jq -cs .
}

# provision NAME SPEC [LABELS]: applies a Provisioning. SPEC is laid over the lab's defaults; both are jq objects.
provision() {
  jq -n --arg name "$1" --argjson vars "$LAB_VARS" "{
    apiVersion: \"bpa.akraino.org/v1alpha1\", kind: \"Provisioning\", metadata: {name: \$name, labels: ${3:-null}},
    spec: ({installer: \"kubeadm\", vars: \$vars} + $2)
  } | del(.. | nulls)" | quietly kubectl apply -f -
}

# The first cluster of `make lab`.
show_first_cluster() {
  local lab=e2etest/lab.sh kubeconfig=$BPA_LAB_STATE/edge.conf
  start_hosts 1 2
  ssh_secret ssh-key-secret "id_rsa=$BPA_LAB_STATE/id"
  provision edge "{masters: $(nodes master-1=1), workers: $(nodes worker-1=2)}"
  "$REPO/e2etest/verify.sh" edge
  kubeconfig_of edge >"$kubeconfig"
  kubectl get provisionings
  cat <<TEXT

The cluster "edge" is Ready. As root, in $REPO:
  $lab exec kubectl describe provisioning edge
  $lab exec kubectl --kubeconfig ${kubeconfig#"$REPO"/} get nodes
  $lab start 3    # a spare host, with the MAC $(host_mac 3)
  $lab exec kubectl edit provisioning edge
  $lab down       # removes the lab
TEXT
}
