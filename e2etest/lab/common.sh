# shellcheck shell=bash disable=SC2034 # the files that source this one use its settings
# Where the lab keeps things, and how it is addressed.

# shellcheck source=e2etest/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

LAB=$REPO/e2etest/lab
BPA_TOOLS=$(realpath -m "${BPA_TOOLS:-$REPO/.tools}")
BPA_LAB_CACHE=$(realpath -m "${BPA_LAB_CACHE:-$REPO/.lab/cache}")
BPA_LAB_STATE=$(realpath -m "${BPA_LAB_STATE:-$REPO/.lab/state}")
export BPA_TOOLS BPA_LAB_CACHE BPA_LAB_STATE
PATH=$BPA_TOOLS/bin:$PATH:/usr/sbin:/sbin

LAB_ADDRESS=10.77.0.1
# A second network, behind the lab as its router, for a site that is plugged in elsewhere.
ANNEX_ADDRESS=10.78.0.1
LAB_ADDRESS6=fd00:77::1
# Each host's /etc/hosts gives this name the address that the host can reach.
LAB_NAME=mirror.lab.test
BINARY_MIRROR=http://$LAB_NAME:8080
IMAGE_MIRROR=http://$LAB_NAME:5000
KUBERNETES=1.34.3
KUBERNETES_PREVIOUS=1.33.4
export VERIFY_IMAGE=registry.k8s.io/busybox:lab

# A lab runs on what `prepare` made. That is named after its inputs, so an edit never changes it under a running lab.
PREPARED=$BPA_LAB_CACHE/$(cat "$LAB"/{prepare.sh,host/*,images/*} <(echo "$BPA_TOOLS $KUBERNETES $KUBERNETES_PREVIOUS") |
  sha256sum | cut -c1-12)

need_root() { ((EUID == 0)) || die "the lab needs root, to make namespaces and mounts"; }

# The process that owns the lab's namespaces. Its start time tells it from a later process with the same id.
lab_pid() {
  local pid started
  [[ -s $BPA_LAB_STATE/init ]] && read -r pid started <"$BPA_LAB_STATE/init" &&
    [[ $(start_time "$pid") == "$started" ]] && echo "$pid"
}
start_time() { awk '$3 != "Z" { print $22 }' "/proc/$1/stat" 2>/dev/null; }

# in_lab COMMAND...: runs it on the lab's network. It ends with the lab at the latest.
in_lab() {
  local pid
  [[ -z ${BPA_IN_LAB:-} ]] || { "$@"; return; }
  pid=$(lab_pid) || die "no lab is up: run e2etest/lab.sh up"
  nsenter -t "$pid" --net --mount --pid -- env --chdir="$PWD" -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY \
    BPA_IN_LAB=1 KUBECONFIG="$BPA_LAB_STATE/management.conf" KUBECACHEDIR="$BPA_LAB_STATE/kube-cache" "$@"
}

# inside FUNCTION ARG...: one of the lab's own functions, in the lab.
inside() { in_lab "$REPO/e2etest/lab.sh" call "$@"; }
