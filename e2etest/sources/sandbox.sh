# shellcheck shell=bash
# What the verifiers of sources share: namespaces of their own, Debian's servers, a control plane and the operator.

# shellcheck source=e2etest/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

BPA=$(realpath -m "${BPA:-${CARGO_TARGET_DIR:-$REPO/target}/debug/bpa}")
BPA_TOOLS=$(realpath -m "${BPA_TOOLS:-$REPO/.tools}")
PATH=$BPA_TOOLS/bin:$PATH:/usr/sbin:/sbin
export BPA BPA_TOOLS

# Long, because a loaded machine must not fail a verifier.
readonly PATIENCE=90

# unpack_packages DIR PACKAGE...: unpacks whatever this machine lacks of them. Nothing is installed, so no service starts.
unpack_packages() (
  local dir=$1 lacking deb top
  shift
  lacking=$(apt-get --simulate --no-install-recommends install "$@" | awk '$1 == "Inst" { print $2 }') ||
    die "apt cannot find $*: run apt-get update"
  [[ -e $dir/packages && $(<"$dir/packages") == "$lacking" ]] && return
  say "fetching $*"
  rm -rf "$dir"
  mkdir -p "$dir/usr"
  cd "$dir" || return
  if [[ -n $lacking ]]; then
    # shellcheck disable=SC2086 # a word for each package
    quietly apt-get -o APT::Sandbox::User=root download $lacking
    # Debian links these folders into /usr.
    for top in bin sbin lib; do mkdir "usr/$top" && ln -s "usr/$top" "$top"; done
    for deb in *.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink && rm "$deb"; done
  fi
  echo "$lacking" >packages
)

# enter_sandbox PACKAGE...: runs this script again as the first process of new network, mount and process namespaces,
# with those packages laid over /usr. When it ends, the kernel ends all that it started. It works in $WORK.
enter_sandbox() {
  PACKAGES=$BPA_TOOLS/sources/$(basename "$0" .sh)
  if (($$ != 1)); then
    ((EUID == 0)) || die "this verifier makes namespaces, which takes root"
    [[ -x $BPA ]] || die "$BPA is missing: run make build"
    "$REPO/scripts/tools.sh" test
    unpack_packages "$PACKAGES" iproute2 jq "$@"
    exec unshare --net --mount --pid --fork --kill-child --mount-proc "$(realpath "$0")"
  fi
  mount -t overlay overlay -o "lowerdir=$PACKAGES/usr:/usr" /usr
  mount -t tmpfs tmpfs /run
  export WORK=/run/work TMPDIR=/run/work
  mkdir -p "$WORK/leases"
  cd "$WORK" || exit
  trap '(($? == 0)) || diagnose' EXIT
  trap 'exit 130' INT TERM
  ip link set lo up
}

diagnose() {
  say "the last lines of each log and lease file follow"
  tail -n 25 "$WORK"/*.log "$WORK"/leases/* >&2 2>/dev/null || true
  [[ ! -e $WORK/operator.log ]] || kubectl get provisioning edge -o yaml >&2 || true
}

# serve NAME COMMAND...: runs a server in the background, with its output in NAME.log.
declare -A servers
serve() {
  "${@:2}" </dev/null &>>"$WORK/$1.log" &
  servers[$1]=$!
}

# stop NAME
stop() {
  kill "${servers[$1]}"
  wait "${servers[$1]}" || true
}

# start_operator FLAG...: on a control plane of its own, under the ServiceAccount of deploy/.
start_operator() {
  local plane output
  exec {output}< <(sleep infinity | "$REPO/scripts/control-plane.sh")
  read -r -u "$output" plane || die "the control plane did not start"
  export KUBECONFIG=$plane/admin.conf KUBECACHEDIR=$plane/cache
  serve operator env KUBECONFIG="$plane/operator.conf" "$BPA" run --listen 127.0.0.1:8080 "$@"
}

# apply_cluster NODE=MAC...: a Provisioning that also names a machine that never comes, so that no Job starts.
apply_cluster() {
  jq -n '{
    apiVersion: "bpa.akraino.org/v1alpha1", kind: "Provisioning", metadata: {name: "edge"},
    spec: {
      masters: [{absent: {"mac-address": "02:ff:ff:ff:ff:ff"}}],
      workers: [$ARGS.positional[] | split("=") | {(.[0]): {"mac-address": .[1]}}]
    }
  }' --args "$@" | quietly kubectl apply -f -
}

# node_is NODE "SOURCE ADDRESS"|none
node_is() {
  local found
  found=$(kubectl get provisioning edge -o json | jq -r --arg node "$1" \
    '.status.nodes[]? | select(.name == $node) | if .address then "\(.source) \(.address)" else "none" end')
  echo "status has ${found:-no such node}"
  [[ $found == "$2" ]]
}

# expect_node NODE "SOURCE ADDRESS"|none
expect_node() {
  await "$PATIENCE" "$1 to have $2" node_is "$@"
  say "ok: $1 has $2"
}

message_has() {
  kubectl get provisioning edge -o jsonpath='{.status.conditions[?(@.type=="Ready")].message}' |
    tee /dev/stderr | grep -F -- "$1"
}

# expect_message TEXT
expect_message() {
  await "$PATIENCE" "the message to say \"$1\"" message_has "$1"
  say "ok: the message says \"$1\""
}
