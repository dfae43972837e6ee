#!/bin/sh
# The lab's CoreDNS may be too old for kubeadm's Corefile, and it has no upstream server to forward to.
cat >/dev/shm/Corefile <<COREFILE
.:53 {
  errors
  health
  ready
  kubernetes cluster.local in-addr.arpa ip6.arpa
}
COREFILE
exec /opt/coredns -conf /dev/shm/Corefile
