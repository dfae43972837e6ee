# shellcheck shell=bash
# Sourced by the scripts here: finds the checkout, and puts the tools that tools.sh fetched first on PATH.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PATH=$(realpath -m "${BPA_TOOLS:-$root/.tools}")/bin:$PATH

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

crate_version() { sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' "$root/Cargo.toml"; }

# require PROGRAM...
require() {
  local program
  for program; do
    command -v "$program" >/dev/null || die "$program is missing: install it, or run scripts/tools.sh test lint api"
  done
}

# background LOG COMMAND...: starts a process that the kernel kills when this script dies, whatever kills it.
background() {
  local log=$1
  shift
  setpriv --pdeathsig KILL "$@" </dev/null >"$log" 2>&1 &
}

# stop_background: kills what `background` started. None of it holds data worth a graceful stop.
stop_background() {
  local pids
  mapfile -t pids < <(jobs -p)
  ((${#pids[@]})) || return 0
  { kill -KILL "${pids[@]}" && wait "${pids[@]}"; } 2>/dev/null || true
}
