#!/bin/sh
# Before an upgrade, kubeadm runs `pause -v` as a Job and waits for it to end.
[ "${1:-}" != -v ] || exec echo pause
exec sleep inf
