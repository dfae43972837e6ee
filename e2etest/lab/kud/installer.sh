#!/usr/bin/env bash
# Checks everything that released KUD needs from its Job, then goes through KUD's stages in its order.
# bare-install.sh does the work of Kubespray, and can add one node.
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
ansible -i "$inventory" -m raw -a true all || broken "Ansible cannot log in"

export SSH_CONFIG=$HOME/.ssh/config
read -ra words <<<"$nodes"
on_master() { ssh -n -F "$SSH_CONFIG" "root@${words[1]#*=}" "$@"; }
if on_master test -e /etc/kubernetes/admin.conf; then options=(--add); else options=(); fi

artifacts=inventory/$2/artifacts
mkdir -p "$artifacts"
./bare-install.sh "${options[@]}" "${words[@]}" >"$artifacts/admin.conf"

echo "Installing Kubernetes AddOns"
echo "${*:4}" >"$folder/plugins"
for plugin in "${@:4}"; do
  case $plugin in
    # Helm refuses a release's name the second time.
    onap4k8s | emco) on_master mkdir "/opt/$plugin" || broken "$plugin was installed before" ;;
    nfd) ;;
    *) echo "ERROR! the playbook: configure-$plugin.yml could not be found" >&2 && exit 1 ;;
  esac
done

# Only a run that got this far leaves anything on the host.
cp -r "$artifacts" "$folder"
