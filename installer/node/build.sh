#!/bin/sh
# usage: build.sh FOLDER [MACHINE...]. Builds the static bpa-node and bpa-backup into FOLDER/MACHINE/.
# A machine is x86_64 or aarch64; the default is this one. Another needs its Rust target and its gcc.
set -eu
mkdir -p "$1"
folder=$(realpath "$1")
shift
[ $# -gt 0 ] || set -- "$(uname -m)"
target=$(realpath -m "${CARGO_TARGET_DIR:-$(dirname "$0")/target}")

for machine; do
    triple=$machine-unknown-linux-gnu linker=cc
    [ "$machine" = "$(uname -m)" ] || linker=$machine-linux-gnu-gcc
    cargo build --locked --release --manifest-path "$(dirname "$0")/Cargo.toml" --target-dir "$target" --target "$triple" \
        --config "target.$triple.linker='$linker'" --config "target.$triple.rustflags=['-Ctarget-feature=+crt-static']"
    install -D -t "$folder/$machine" "$target/$triple/release/bpa-node" "$target/$triple/release/bpa-backup"
done
