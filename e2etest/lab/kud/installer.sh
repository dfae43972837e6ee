#!/usr/bin/env bash
# Checks everything that released KUD needs from its Job, then installs a cluster with bare-install.sh.
set -euo pipefail

broken() {
  echo "KUD's contract is broken: $*" >&2
  exit 1
}

# Like released KUD, it takes no other option.
[[ $1 == --cluster && ($# == 2 || $3 == --plugins) && ${*:4} != *--* ]] || broken "arguments: $*"
folder=/opt/kud/multi-cluster/$2
inventory=$folder/hosts.ini

[[ -s $inventory ]] || broken "no $inventory"
[[ -s /.ssh/id_rsa && -s $HOME/.ssh/id_rsa ]] || broken "no key in /.ssh and $HOME/.ssh"
[[ -e /dev/kmsg ]] || broken "the pod is not privileged"
[[ ! -e /var/run/secrets/kubernetes.io/serviceaccount/token ]] || broken "the container holds an API token"
[[ -n ${BINARY_MIRROR:-} ]] || broken "the kud-installer ConfigMap is not in the environment"

nodes=$(ansible-inventory -i "$inventory" --list | python3 -c '
import json, sys
groups = json.load(sys.stdin)
for name in "kube-master", "kube-node", "etcd", "ovn-central", "ovn-controller", "virtlet":
    assert groups[name]["hosts"], name
assert sorted(groups["k8s-cluster"]["children"]) == ["kube-master", "kube-node"]
hosts = groups["_meta"]["hostvars"]
(subnet,) = {host["kube_pods_subnet"] for host in hosts.values()}
names = dict.fromkeys(groups["kube-master"]["hosts"] + groups["kube-node"]["hosts"])
print(subnet, *(name + "=" + hosts[name]["ansible_ssh_host"] for name in names))') || broken "the inventory"
ansible -i "$inventory" -m ping all || broken "Ansible cannot log in"

mkdir -p "$folder/artifacts"
echo "${*:4}" >"$folder/plugins"
# shellcheck disable=SC2086 # one word for the subnet, and one for each node
SSH_CONFIG=$HOME/.ssh/config ./bare-install.sh $nodes >"$folder/artifacts/admin.conf"
