# shellcheck shell=bash
# A cluster from the first release's installer, with its Python agents, grows and is upgraded by this one. Two pods on
# different nodes talk throughout.

readonly RELEASE=a03c9d7 RELEASED_IMAGE=bpa-installer:released

use_installer() {
  quietly kubectl -n bpa-system set env deployment/bpa-operator "$1"
  await_operator
}

agent_of() { on_host "$1" readlink "/proc/$(agent_pid "$1")/exe"; }

tunnels() { for n in 24 25; do on_host $n cat /sys/class/net/bpa-vxlan/ifindex; done; }

# A drain leaves a DaemonSet's pods alone.
start_talkers() {
  guest "$NAME" apply -f - <<YAML
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: talker}
spec:
  selector: {matchLabels: {app: talker}}
  template:
    metadata: {labels: {app: talker}}
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: talker, image: $VERIFY_IMAGE, command: [sleep, inf], securityContext: {capabilities: {add: [NET_RAW]}}}]
YAML
}

# talker NODE JSONPATH
talker() { guest "$NAME" get pods -l app=talker --field-selector "spec.nodeName=$1" -o "jsonpath={.items[0].$2}"; }

in_talker() { guest "$NAME" exec "$(talker worker-1 metadata.name)" -- sh -c "$1"; }

mkdir "$SCRATCH/released"
git -C "$REPO" archive $RELEASE installer | tar -C "$SCRATCH/released" -x
outside "$REPO/e2etest/lab.sh" call building build_archive $RELEASED_IMAGE "$SCRATCH/released/installer" "$SCRATCH/released.tar"
quietly on_host 0 ctr -n k8s.io images import - <"$SCRATCH/released.tar"
operator_reads_leases yes
use_installer "BPA_KUBEADM_IMAGE=$RELEASED_IMAGE"
start_hosts --kind python 24 25
start_hosts 26

say "Installing Kubernetes $KUBERNETES_PREVIOUS with the installer of $RELEASE"
provision "$NAME" "{kubernetesVersion: \"$KUBERNETES_PREVIOUS\", masters: $(nodes master-1=24), workers: $(nodes worker-1=25)}"
await_reason "$NAME" Installed
use_installer BPA_KUBEADM_IMAGE-
await 60 "the talkers to be accepted" start_talkers

say "Adding a worker that has no Python"
edit "{workers: $(nodes worker-1=25 worker-2=26)}"
verify
for n in 24 25; do expect "host $n still has the old agent" matches python agent_of $n; done
expect "the new host has the new one" matches bpa-node agent_of 26

say "Upgrading to $KUBERNETES"
before=$(tunnels)
in_talker "setsid ping -i 0.2 -q $(talker master-1 status.podIP) >/tmp/ping 2>&1 </dev/null &"
edit "{kubernetesVersion: \"$KUBERNETES\"}"
verify
for n in 24 25; do
  expect "host $n has the new agent" matches bpa-node agent_of $n
  expect "the old one's files are gone" on_host $n test ! -e /opt/bpa/agent
done
expect "the tunnels are the same devices" equals "$before" tunnels
read -r sent received < <(in_talker 'killall -INT ping; sleep 1; cat /tmp/ping' | awk '/transmitted/ { print $1, $4 }')
# The last may have been under way.
expect "$received of $sent packets between pods were answered" test "$sent" -gt 100 -a $((sent - received)) -le 1
