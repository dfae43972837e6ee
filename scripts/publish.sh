#!/usr/bin/env bash
# Builds and pushes both images for amd64 and arm64, and a chart that names them. Log in to the registry with docker and
# helm first. Docker needs a builder for several platforms, and QEMU for the one that is not this machine's.
#
# Usage: publish.sh HOST/PATH [TAG]. A TAG must be that of this version.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

(($# == 1 || $# == 2)) || die "usage: publish.sh HOST/PATH [TAG]"
require docker helm
cd "$root"
version=$(crate_version)
[[ ${2:-v$version} == "v$version" ]] || die "the tag is $2, but Cargo.toml has the version $version"

build_and_push() { docker buildx build --platform linux/amd64,linux/arm64 --push -t "$1" "$2"; }
build_and_push "$1/bpa-operator:$version" .
build_and_push "$1/bpa-installer:$version" installer

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r deploy "$work/chart"
sed -i -e "s|repository: bpa-operator|repository: $1/bpa-operator|" -e '/No image is published/d' \
  -e "s|^env: {}|env: {BPA_KUBEADM_IMAGE: \"$1/bpa-installer:$version\"}|" "$work/chart/values.yaml"
helm package "$work/chart" --destination "$work"
helm push "$work/bpa-operator-$version.tgz" "oci://$1/charts"
