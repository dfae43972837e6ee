# shellcheck shell=bash disable=SC2034,SC2153,SC2154 # it shares its variables with life.sh and chance.sh
# What can befall a site. Each event ends once its effect has come about.

readonly EVENTS=(growth removal setting addon upgrade expiry new_address power_cut dead_master restore pruning)
# The lab's etcd skips fsync unless told, and a power cut needs the real thing.
readonly FSYNC='{name: "unsafe-no-fsync", value: "false"}'

members() { printf '%s\n' "${!host_of[@]}" | grep "^${1:-}" | sort || true; }

# shellcheck disable=SC2046 # names have no spaces
draw_member() { draw $(members "${1:-}"); }

# entries master|worker
entries() {
  local name pairs=()
  for name in $(members "$1"); do pairs+=("$name=${host_of[$name]}"); done
  nodes "${pairs[@]}"
}

can_happen() {
  case $1 in
    growth) (($(members worker | wc -l) < 2)) ;;
    removal) (($(members worker | wc -l) > 0)) ;;
    upgrade) ! equals "$KUBERNETES" field "$NAME" '{.spec.kubernetesVersion}' >/dev/null ;;
  esac
}

# new_member master|worker: on a host with no Python.
new_member() {
  start_hosts $((++last_host))
  host_of["$1-$last_host"]=$last_host
}

growth() {
  new_member worker
  edit "{workers: $(entries worker)}"
  converge
}

removal() {
  draw_member worker
  local name=$drawn host=${host_of[$drawn]}
  unset "host_of[$name]"
  edit "{workers: $(entries worker)}"
  approves="remove $name" converge is_reset "$host"
  remove_hosts "$host"
}

watch_masters() {
  local name hosts=()
  for name in $(members master); do hosts+=("${host_of[$name]}"); done
  watch_quorum "${hosts[@]}"
}

pod_limits() { guest "$NAME" get nodes -o json | jq -r '[.items[].status.capacity.pods] | unique[]'; }

# has_flag PROGRAM FLAG
has_flag() {
  local name
  for name in $(members master); do
    on_host "${host_of[$name]}" sh -c "grep -qzx -e $2 /proc/\$(pidof $1)/cmdline" || return
  done
}

setting() {
  draw kubelet etcd api-server
  case $drawn in
    kubelet)
      edit "{vars: {kubeadm_kubelet_config: {maxPods: $((50 + turn))}}}"
      converge equals $((50 + turn)) pod_limits
      ;;
    api-server)
      edit "{vars: {kubeadm_cluster_config: {apiServer: {extraArgs: [{name: \"audit-log-maxage\", value: \"$turn\"}]}}}}"
      converge has_flag kube-apiserver "--audit-log-maxage=$turn"
      ;;
    etcd)
      watch_masters
      edit "{vars: {kubeadm_cluster_config: {etcd: {local: {extraArgs: [$FSYNC, {name: \"max-wals\", value: \"$((5 + turn))\"}]}}}}}"
      converge has_flag etcd "--max-wals=$((5 + turn))"
      expect_quorum_kept
      ;;
  esac
}

addon() {
  jq -n --arg name "$NAME" --arg turn "$turn" '{apiVersion: "v1", kind: "ConfigMap", metadata: {name: "notice", labels: {lab: $name}},
    data: {"notice.yaml": {apiVersion: "v1", kind: "ConfigMap", metadata: {name: "notice"}, data: {turn: $turn}} | tojson}}' |
    quietly kubectl apply -f -
  edit '{addons: [{name: "notice", namespace: "default", manifests: {configMap: "notice"}}]}'
  converge equals "$turn" guest "$NAME" get configmap notice -o 'jsonpath={.data.turn}'
}

upgrade() {
  watch_masters
  edit "{kubernetesVersion: \"$KUBERNETES\"}"
  converge equals "$KUBERNETES" field "$NAME" '{.status.kubernetesVersion}'
  expect_quorum_kept
}

within_a_month() { openssl s_client -connect "$(host_address "$1"):6443" </dev/null | openssl x509 -noout -checkend 2592000 || true; }

# A year cannot pass here, so a master gets certificates of two minutes, and the operator is asked to look.
expiry() {
  draw_member master
  local host=${host_of[$drawn]}
  printf '%s\n' 'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: ClusterConfiguration' 'certificateValidityPeriod: 2m' \
    "kubernetesVersion: $(field "$NAME" '{.status.kubernetesVersion}')" |
    quietly on_host "$host" kubeadm certs renew all --config /dev/stdin
  await 60 "the short certificate to be served" equals "Certificate will expire" within_a_month "$host"
  quietly kubectl annotate --overwrite provisioning "$NAME" "bpa.akraino.org/refresh=$turn"
  converge equals "Certificate will not expire" within_a_month "$host"
}

new_address() {
  draw_member
  local name=$drawn host=${host_of[$drawn]} address=${LAB_ADDRESS%.*}.$((2 + ${#moves[@]} % 8))
  lease_anew "$host=$address"
  moves+=("$host=$address")
  # Each host's last one, or an earlier move would be undone at the next boot.
  # shellcheck disable=SC2046 # entries have no spaces
  reserve_addresses $(printf '%s\n' "${moves[@]}" | tac | awk -F= '!host[$1]++ && !address[$2]++')
  expect "health does not hide it" matches '^(Degraded|Unreachable)$' field "$NAME" '{.status.health}'
  approves="move $name " converge equals "$address" guest "$NAME" get node "$name" -o 'jsonpath={.status.addresses[0].address}'
}

power_cut() {
  stop_hosts "${host_of[@]}"
  expect "status says that the site is gone" equals Unreachable field "$NAME" '{.status.health}'
  start_hosts "${host_of[@]}"
  converge
}

dead_master() {
  draw_member master
  local name=$drawn
  remove_hosts "${host_of[$name]}"
  unset "host_of[$name]"
  await 180 "status to name $name" matches "$name" condition "$NAME" ClusterHealthy message
  new_member master
  edit "{masters: $(entries master), ungracefulRemovals: [\"$name\"]}"
  approves="remove $name" converge
  edit '{ungracefulRemovals: null}'
}

restore() {
  local before after
  before=$(last_record)
  bpa backup "$NAME" --as "turn-$turn"
  converge equals Completed backup_field "turn-$turn" '{.status.phase}'
  quietly guest "$NAME" create configmap "later-than-turn-$turn"
  after=$(last_record)
  bpa restore "$NAME" --backup "turn-$turn"
  approves="restore the backup" converge equals Completed kubectl get clusterrestores -o 'jsonpath={.items[*].status.phase}'
  give_up_records "$before" "$after"
  expect "what came after the backup is gone" equals "" guest "$NAME" get configmap "later-than-turn-$turn" --ignore-not-found
  quietly kubectl delete clusterrestores --all
}

# As when a GitOps tool prunes the resource, and a person then puts it back.
pruning() {
  local spec
  spec=$(kubectl get provisioning "$NAME" -o json | jq -c .spec)
  delete_provisioning
  # Its Jobs' names will come again, and must not excuse a failure.
  sed -i 's/^/former /' "$SCRATCH/killed"
  await_record
  provision "$NAME" "($spec + {import: true})"
  converge
}
