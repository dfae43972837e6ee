#!/usr/bin/env bash
# Succeeds if the `libvirt` feature can be built here. Run by root on a machine with apt, it installs what is missing.
set -euo pipefail

has_headers() { pkg-config --exists libvirt 2>/dev/null; }

has_headers && exit
if ((EUID == 0)) && command -v apt-get >/dev/null; then
  echo "Installing libvirt-dev and pkg-config with apt." >&2
  apt=(apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update >&2 || true
  DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends libvirt-dev pkg-config >/dev/null || true
  has_headers && exit
fi
echo "libvirt's headers are missing and cannot be installed from here. The package is libvirt-dev, or libvirt-devel." >&2
exit 1
