# shellcheck shell=bash
# The shortest way through an upgrade, a removal and a reset. Each is checked on the hosts, whatever status says.

api_server_version() { on_host 90 kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /version | jq -r .gitVersion; }

api_server_listens() { busybox nc -w 2 "$(host_address 90)" 6443 -e true; }

# expect_version VERSION
expect_version() {
  local n
  for n in 90 91; do expect "host $n runs kubelet $1" equals "Kubernetes v$1" running_kubelet $n; done
  expect "the API server is $1" equals "v$1" api_server_version
}

operator_reads_leases yes
start_hosts 90
start_hosts --kind firewalld 91
open_in_firewalld() { on_host 91 sh -c 'firewall-cmd --zone=work --list-ports; firewall-cmd --zone=trusted --list-sources' | xargs; }
owners_openings=$(open_in_firewalld)

say "Installing Kubernetes $KUBERNETES_PREVIOUS on 1+1 nodes"
provision "$NAME" "{kubernetesVersion: \"$KUBERNETES_PREVIOUS\", masters: $(nodes master-1=90), workers: $(nodes worker-1=91)}"
await_reason "$NAME" Installed
expect_version "$KUBERNETES_PREVIOUS"
expect "the uplink's zone is open" matches '4789/udp.*10\.244\.0\.0/16' open_in_firewalld
cluster_id() { guest "$NAME" get namespace kube-system -o 'jsonpath={.metadata.uid}'; }
before=$(cluster_id)

say "Upgrading to $KUBERNETES"
edit "{kubernetesVersion: \"$KUBERNETES\"}"
verify
expect_version "$KUBERNETES"
expect "it is still the same cluster" equals "$before" cluster_id
expect_none_cordoned

say "Removing the worker"
expect "the worker's host is not reset yet" not is_reset 91
edit '{workers: null}'
approve worker-1
verify
expect_nodes master-1
expect "the worker's host is reset" is_reset 91
expect "its firewall is as its owner had it" equals "$owners_openings" open_in_firewalld

say "Deleting with Reset"
edit '{deletionPolicy: "Reset"}'
expect "the control plane's host is not reset yet" not is_reset 90
expect "its API server listens" api_server_listens
delete_provisioning
expect "the control plane's host is reset" is_reset 90
expect "its API server is gone" not api_server_listens
