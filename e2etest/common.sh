# shellcheck shell=bash disable=SC2034 # the files that source this one use REPO
# Messages and deadlines, for the lab and the verifiers.

REPO=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

say() { printf '[%(%T)T] %s\n' -1 "$*" >&2; }

die() {
  say "FAILED: $*"
  exit 1
}

# await SECONDS WHAT COMMAND...: repeats COMMAND until it succeeds. At the deadline, shows its last output and exits.
await() {
  local limit=$1 what=$2 deadline=$((SECONDS + $1)) output
  shift 2
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "waited $limit s for $what${output:+: $output}"
    sleep "${AWAIT_INTERVAL:-1}"
  done
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    tail -n 60 <<<"$output" >&2
    die "$*"
  }
}
