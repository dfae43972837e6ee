#!/usr/bin/env bash
# Fuzzes each lease parser in turn. Needs cargo-fuzz and a nightly toolchain.
# Usage: fuzz/run.sh [SECONDS [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(cargo fuzz list)

for target in "${targets[@]}"; do
  mkdir -p "fuzz/corpus/$target"
  # The parsers have no unsafe code, so a sanitizer would only slow them down.
  cargo +nightly fuzz run --sanitizer none --debug-assertions "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" -- \
    -max_total_time="$seconds" -max_len=4096 -print_final_stats=1
done
