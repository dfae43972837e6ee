#!/usr/bin/env bash
# usage: run.sh [NAME...]. Runs verifiers: by default every one but the benchmark and the emulated guest.
# It uses a lab that is up, and leaves it up. Otherwise it starts one, and removes it afterwards.
set -euo pipefail

# shellcheck source=e2etest/lab/all.sh
. "$(dirname "$0")/lab/all.sh"

declare -A files
known=()
for file in "$REPO"/e2etest/{scenarios,sources}/*.sh; do
  # Under sources/, a verifier is a program of its own, and other files are its libraries.
  [[ $file == */scenarios/* || -x $file ]] || continue
  name=$(basename "$file" .sh)
  files[$name]=$file
  [[ $name =~ ^(benchmark|guest)$ ]] || known+=("$name")
done
(($#)) || set -- "${known[@]}"
for name; do
  [[ -n ${files[$name]:-} ]] || { echo "usage: $0 [NAME...], where NAME is one of: ${known[*]} benchmark guest" >&2 && exit 2; }
done
need_root
export BPA BPA_NODE

lab_ready=
start_lab() {
  if lab_is_down; then
    prepare
    trap network_down EXIT
    network_up
  fi
  management_up
  lab_ready=yes
}

results=()
status=0
for name; do
  file=${files[$name]}
  command=("$file")
  if [[ $file == */scenarios/* ]]; then
    [[ -n $lab_ready ]] || start_lab
    command=(in_lab "$REPO/e2etest/scenario.sh" "$file")
  fi
  say "=== $name"
  started=$SECONDS result=PASS
  "${command[@]}" || result=FAIL status=1
  results+=("$result $name ($((SECONDS - started)) s)")
done
printf '%s\n' "${results[@]}"
exit $status
