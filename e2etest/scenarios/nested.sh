# shellcheck shell=bash
# The operator inside a provisioned cluster installs a cluster of its own, on hosts that Virtlet pod objects stand for.

# shellcheck source=e2etest/walk-through.sh
. "$REPO/e2etest/walk-through.sh"
use_provisioning compute

operator_reads_leases no
install_compute 70
expect "Ready waited for the inner operator" equals True condition compute OperatorReady status
expect "it has a key of its own" not cmp -s <(cut -d' ' -f2 "$SCRATCH/compute.pub") <(cut -d' ' -f2 "$BPA_LAB_STATE/id.pub")

start_hosts 71 72
for n in 71 72; do
  # As the VMs' cloud-init would. The outer operator's key no longer opens them.
  on_host $n tee /root/.ssh/authorized_keys <"$SCRATCH/compute.pub" >/dev/null
  in_compute virtlet_pod $n network-status
done
MASTER_MAC=$(host_mac 71) WORKER_MAC=$(host_mac 72) follow "Install a cluster inside it"
in_compute verify_cluster lab-1
expect "its addresses came from the pods" equals "virtlet virtlet" in_compute field lab-1 '{.status.nodes[*].source}'
expect "each level has a pod subnet of its own" equals "10.128.0.0/18 10.128.64.0/18" \
  echo "$(field compute '{.status.podSubnet}') $(in_compute field lab-1 '{.status.podSubnet}')"

follow "See the whole"
expect "the tree reaches the grandchild's nodes" matches 'cluster default/compute.*cluster default/lab-1 +Ready.*node worker-1 +Ready' "$BPA" tree
