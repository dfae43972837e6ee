# shellcheck shell=bash
# Runs the commands of docs/nested-labs.md, for the scenarios `nested` and `move`.

# follow HEADING: every shell block of that section, in $SCRATCH.
follow() {
  local commands
  commands=$(awk -v heading="$1" '/^```/ { inside = $0 == "```sh"; next } inside && wanted; !inside && sub(/^#+ /, "") { wanted = $0 == heading }' \
    "$REPO/docs/nested-labs.md")
  [[ -n $commands ]] || die "the walk-through has no commands under '$1'"
  say "Walk-through: $1"
  (
    cd "$SCRATCH" || exit
    # shellcheck disable=SC2329 # the commands call these
    bpa() { "$BPA" "$@"; }
    # shellcheck disable=SC2329
    kubectl() { if [[ $* == *"apply -f -" ]]; then with_lab_vars | command kubectl "$@"; else command kubectl "$@"; fi; }
    eval "$commands"
  ) >&2
}

# The one change to what the reader types: container hosts need these variables.
with_lab_vars() { command kubectl patch --local -f - --type=merge -p "{\"spec\": {\"vars\": $LAB_VARS}}" -o json; }

# share_images FROM TO: once that host is a node, gives it the product's images, which no registry of the lab has.
share_images() {
  local images
  mapfile -t images < <(on_host "$1" ctr -n k8s.io images list -q | grep -E '/bpa-(operator|installer):')
  await 600 "Kubernetes on host $2" on_host "$2" test -e /etc/kubernetes/kubelet.conf
  on_host "$1" ctr -n k8s.io images export - "${images[@]}" | quietly on_host "$2" ctr -n k8s.io images import -
}

# install_compute N: the first section, on that host.
install_compute() {
  start_hosts "$1"
  bare_metal_host "$1"
  share_images 0 "$1" &
  COMPUTE_MAC=$(host_mac "$1") follow "Install the compute cluster"
  wait $!
}

# in_compute COMMAND...
in_compute() { KUBECONFIG=$SCRATCH/compute.conf "$@"; }
