# shellcheck shell=bash
# A cluster is moved into itself, its first manager is stopped, and it then adds a worker.

# shellcheck source=e2etest/walk-through.sh
. "$REPO/e2etest/walk-through.sh"
use_provisioning compute

operator_reads_leases no
install_compute 80
before=$(kubelet_pid 80)

expect "the move is refused while the target lacks Metal3" matches 'lacks the CRD baremetalhosts' \
  bash -c "! '$BPA' move compute --to-kubeconfig '$SCRATCH/compute.conf' 2>&1"
in_compute quietly kubectl apply --server-side -f "${BPA_TEST_CRDS:-$REPO/scripts/crds}"
# `kubectl wait` fails at once on a CRD that has no status yet.
await 120 "the CRDs to be established" in_compute kubectl wait --for=condition=Established crd --all
follow "Move the cluster into itself"
expect "the first manager has let go" equals "" kubectl get provisionings,baremetalhosts,jobs -o name
expect "the tree ends at the cluster itself" matches 'manages itself' in_compute "$BPA" tree

say "Stopping the first manager"
freeze_manager
start_hosts 81
in_compute bare_metal_host 81
share_images 80 81 &
WORKER_MAC=$(host_mac 81) follow "Grow it without the jump host"
in_compute verify_cluster compute
expect "the second run added the worker" matches '^install on .* add .*node-2' in_compute field compute '{.status.runs[*].step}'
expect "the first node was not reinstalled" equals "$before" kubelet_pid 80
thaw_manager
await_operator
