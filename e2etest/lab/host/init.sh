#!/bin/sh
# A host's first process: shields the machine's kernel settings, then becomes systemd.
set -eu

# Only the network settings belong to this host.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

# The kubelet insists on these values, so it reads them from private files.
mkdir /run/sysctl
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  name=${setting%=*}
  echo "${setting#*=}" >"/run/sysctl/${name##*/}"
  mount --bind "/run/sysctl/${name##*/}" "/proc/sys/$name"
done

# Any swap is the machine's, and not this host's to turn off.
head -n 1 /proc/swaps >/run/sysctl/swaps
mount --bind /run/sysctl/swaps /proc/swaps

# AppArmor's profiles are the machine's, so containerd must not try to load one.
if [ -e /sys/module/apparmor/parameters/enabled ]; then
  echo N >/run/sysctl/apparmor
  mount --bind /run/sysctl/apparmor /sys/module/apparmor/parameters/enabled
fi

mount --make-rshared /
# From version 256, systemd wants this word to run on cgroup v1. It changes nothing on v2.
exec /lib/systemd/systemd SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1
