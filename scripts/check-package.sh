#!/usr/bin/env bash
# Installs from `cargo package`'s crate, and plans a cluster with that binary outside the checkout.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

cd "$root"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
crate=bpa-operator-$(crate_version)
work=$(mktemp -d -t bpa-package.XXXXXX)
trap 'rm -rf "$work"' EXIT

cargo package --locked --allow-dirty --no-verify
tar -C "$work" -xf "$target/package/$crate.crate"
cp -r examples "$work"
cd "$work"
# The checkout's build folder already has the dependencies.
cargo install --locked --debug --path "$crate" --root . --target-dir "$target"
rm -r "$crate"

bin/bpa plan --offline -f examples/kubespray.yaml -f examples/site --leases examples/site/dhcpd.leases >plan.txt || true
grep -q AwaitingApproval plan.txt || die "no plan for Kubespray: $(<plan.txt)"
bin/bpa plan --offline -f examples/bare-metal.yaml -f examples/site --leases examples/site/dhcpd.leases -o inventory >hosts.ini
grep -q '^master-1 .*192\.0\.2\.71' hosts.ini || die "the inventory is wrong: $(<hosts.ini)"
bin/bpa manifests --crds | diff -u "$root/deploy/base/crds.yaml" -
echo "The packaged crate installs, and plans a cluster."
