# shellcheck shell=bash
# One cluster on five kinds of host, none with Python. Its install, upgrade and reset are each killed halfway and run
# again, and the whole site loses power in between.

# shellcheck source=e2etest/quorum.sh
. "$REPO/e2etest/quorum.sh"

readonly HOSTS=(12 13 14 15 16) FLATCAR=13 AGENT_LIMIT_KIB=$((15 * 1024))

has_python() { on_host "$1" sh -c 'ls /usr/bin /usr/local/bin /opt/bin 2>/dev/null | grep -E "^(python|pypy)"'; }

agent_peak_kib() { on_host "$1" cat "/proc/$(agent_pid "$1")/status" | awk '$1 == "VmHWM:" { print $2 }'; }

may_reboot_by_itself() { on_host $FLATCAR systemctl -q is-active locksmithd; }

etcd_runs() { on_host "$1" grep -q "image: .*etcd:$2" /etc/kubernetes/manifests/etcd.yaml; }

is_at() { on_host "$1" grep -qx "$2" /etc/bpa/progress; }

operator_reads_leases yes
start_hosts --kind resolved 12
start_hosts --kind flatcar $FLATCAR
start_hosts --kind debian13 14
start_hosts --kind containerd2 15
start_hosts 16
expect "the Flatcar-shaped host would reboot by itself" may_reboot_by_itself

say "Installing Kubernetes $KUBERNETES_PREVIOUS on 3+2 nodes"
provision "$NAME" "{kubernetesVersion: \"$KUBERNETES_PREVIOUS\", ssh: {user: \"core\"},
  masters: $(nodes resolved=12 flatcar=$FLATCAR debian13=14), workers: $(nodes containerd2=15 debian12=16)}"
kill_run_when "the second control plane's join" is_at $FLATCAR join
verify
expect "the nodes have three generations of containerd" matches '^containerd://2.* containerd://1\.6.* containerd://1\.7.* containerd://2' \
  guest "$NAME" get nodes -o 'jsonpath={.items[*].status.nodeInfo.containerRuntimeVersion}'
expect "it no longer reboots by itself" not may_reboot_by_itself
expect "no probe is left" equals "" guest "$NAME" -n kube-system get pods -l bpa.akraino.org/network-probe -o name

say "Upgrading to $KUBERNETES"
watch_quorum 12 $FLATCAR 14
edit "{kubernetesVersion: \"$KUBERNETES\"}"
kill_run_when "the second etcd member's patch" etcd_runs $FLATCAR 3.5.32
await "$VERIFY_TIMEOUT" "the last etcd member's patch" etcd_runs 14 3.5.32
expect "no member went to etcd 3.6 before all were patched" etcd_runs 12 3.5.32
kill_run_when "the second control plane's upgrade" etcd_runs $FLATCAR 3.6
verify
expect_quorum_kept
for n in "${HOSTS[@]}"; do
  expect "host $n runs kubelet $KUBERNETES" equals "Kubernetes v$KUBERNETES" running_kubelet "$n"
  expect "it has no Python" not has_python "$n"
  peak=$(agent_peak_kib "$n")
  expect "its agent has had at most $peak KiB" test "$peak" -lt $AGENT_LIMIT_KIB
done
expect_none_cordoned
expect "every pod of the system is ready" guest "$NAME" -n kube-system wait --for=condition=Ready pods --all --timeout=20s

say "Cutting the power of the whole site"
stop_hosts "${HOSTS[@]}"
start_hosts "${HOSTS[@]}"
verify
expect "it still does not reboot by itself" not may_reboot_by_itself

say "Deleting with Reset"
edit '{deletionPolicy: "Reset"}'
quietly kubectl delete provisioning "$NAME" --wait=false
kill_run_when "the workers' wipe" is_at 15 leaving
delete_provisioning
for n in "${HOSTS[@]}"; do
  expect "host $n is reset" is_reset "$n"
  expect "nothing of the installer is left on it" on_host "$n" test ! -e /opt/bpa -a ! -e /etc/bpa -a ! -e /sys/class/net/bpa-vxlan
done
expect "the Flatcar-shaped host reboots by itself again" may_reboot_by_itself
