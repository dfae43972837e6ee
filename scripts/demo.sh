#!/usr/bin/env bash
# Takes two examples from `kubectl apply` to their installer Jobs, on a throw-away control plane.
#
# Usage: demo.sh BPA_BINARY
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

(($# == 1)) || die "usage: demo.sh BPA_BINARY"
bpa=$(realpath -e "$1")
require kubectl ansible-inventory ssh-keygen setpriv
cd "$root"

work=$(mktemp -d -t bpa-demo.XXXXXX)
clean_up() {
  local status=$?
  ((status == 0)) || tail -n 30 "$work/operator.log" >&2 2>/dev/null || true
  [[ -z ${operator:-} ]] || kill "$operator" 2>/dev/null || true
  [[ -z ${plane_input:-} ]] || exec {plane_input}>&-
  wait
  rm -rf "$work"
}
trap clean_up EXIT

say() { printf '\n== %s\n' "$*"; }

# show COMMAND...: runs a command as the reader would type it.
show() {
  echo "\$ $*"
  "$@"
}

# await_reason NAME REASON
await_reason() {
  kubectl wait "provisioning/$1" --for "jsonpath={.status.conditions[?(@.type==\"Ready\")].reason}=$2" --timeout 90s >/dev/null
}

say "Starting etcd, kube-apiserver and kube-controller-manager on loopback, and applying deploy/"
coproc PLANE { exec scripts/control-plane.sh; }
plane_input=${PLANE[1]}
read -r plane <&"${PLANE[0]}" || die "no control plane"
export KUBECONFIG=$plane/admin.conf KUBECACHEDIR=$plane/cache ANSIBLE_HOME=$work/ansible

say "Starting the operator under the ServiceAccount of deploy/"
background "$work/operator.log" env -i KUBECONFIG="$plane/operator.conf" \
  "$bpa" run --leases examples/site/dhcpd.leases --listen 127.0.0.1:0
operator=$!

say "Applying two clusters, before most of their machines are known"
ssh-keygen -q -t ed25519 -N '' -f "$work/id_rsa"
kubectl create secret generic ssh-key-secret --from-file "$work/id_rsa" --from-file "$work/id_rsa.pub"
show kubectl apply -f examples/bare-metal.yaml -f examples/virtlet.yaml
await_reason edge-7 WaitingForHosts
await_reason vm-cluster WaitingForHosts
show kubectl get provisionings
kubectl get provisioning edge-7 -o 'jsonpath=edge-7: {.status.conditions[?(@.type=="Ready")].message}{"\n"}'

say "The machines arrive: two BareMetalHosts, and a pod object that stands for a Virtlet VM"
show kubectl apply -f examples/site/hosts.yaml -f examples/site/virtlet-pod.yaml
kubectl patch pod ubuntu-vm --subresource status --type merge --patch-file examples/site/virtlet-pod.yaml >/dev/null
await_reason edge-7 Installing
await_reason vm-cluster Installing
show kubectl get provisionings
show kubectl get baremetalhosts

for cluster in edge-7 vm-cluster; do
  say "$cluster: its nodes in status"
  kubectl get provisioning "$cluster" \
    -o 'jsonpath={range .status.nodes[*]}{.name}{"\t"}{.mac}{"\t"}{.address}{"\t"}{.source}{"\n"}{end}'
  say "$cluster: hosts.ini, from the ConfigMap $cluster-inventory"
  kubectl get configmap "$cluster-inventory" -o 'jsonpath={.data.hosts\.ini}' | tee "$work/hosts.ini"
done
say "vm-cluster: as Ansible reads it"
ansible-inventory -i "$work/hosts.ini" --graph k8s_cluster </dev/null 2>&1 | cat

say "The installer Jobs"
show kubectl get jobs -o 'custom-columns=NAME:.metadata.name,IMAGE:.spec.template.spec.containers[0].image,ARGS:.spec.template.spec.containers[0].args'

say "This control plane has no kubelet, so the Jobs' pods stay Pending and no machine is contacted."
echo "   \`make lab\` runs a Job for real and ends in a working cluster. Cleaning up."
