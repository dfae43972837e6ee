#!/usr/bin/env bash
# Waits for a Provisioning, then checks the cluster that it made. It uses kubectl and the kubeconfig Secret, nothing else.
set -euo pipefail

# shellcheck source=e2etest/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=e2etest/cluster.sh
. "$REPO/e2etest/cluster.sh"

if [[ ${1:-} == -n && $# -gt 1 ]]; then
  NAMESPACE=$2
  shift 2
fi
if [[ ${1:--} == -* ]]; then
  echo "usage: $0 [-n NAMESPACE] PROVISIONING [NODE_THAT_IS_DOWN...]" >&2
  exit 2
fi
name=$1
quietly site get provisioning "$name"

SCRATCH=$(mktemp -d)
finish() {
  if (($1)); then
    diagnose "$name" >&2 || true
    guest "$name" delete namespaces -l bpa.akraino.org/verifier=probes --wait=false >&2 || true
  fi
  rm -rf "$SCRATCH"
}
trap 'finish $?' EXIT
verify_cluster "$@"
