# shellcheck shell=bash
# Hosts with something wrong. Each fault is named in status, by preflight where that can know, and the run succeeds once
# it is mended.

is_untouched() { on_host "$1" test ! -e /etc/bpa -a ! -e /usr/bin/containerd; }

# with SPEC: applies the Provisioning afresh, with these fields on top.
with() { provision "$NAME" "({kubernetesVersion: \"$KUBERNETES_PREVIOUS\", masters: $(nodes master-1=22), workers: $(nodes worker-1=23)} * $1)"; }

with_vars() { with "{vars: (\$vars * $1)}"; }

operator_reads_leases yes
start_hosts 22 23

say "A leftover network, a full disk, and a containerd whose pause image the mirror lacks"
on_host 23 sh -ec 'mkdir -p /etc/cni/net.d /var/lib/containerd; echo {} >/etc/cni/net.d/87-podman.conflist
  mount -t tmpfs -o size=100m full /var/lib/containerd'
on_host 22 sh -ec 'mkdir /etc/containerd; cat >/etc/containerd/config.toml' <<TOML
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:3.6"
registry.config_path = "/etc/containerd/certs.d"
TOML
with '{}'
expect_failure "the disk and the network are named" 'worker-1.*containerd has 100 MB free.*87-podman\.conflist'
expect_failure "the image is named" 'master-1.*pause:3\.6, which the image mirror lacks'
for n in 22 23; do expect "host $n is untouched" is_untouched $n; done

say "A Kubernetes that takes no cgroup v1, or else one that the mirror lacks"
with '{kubernetesVersion: "1.35.0"}'
on_host 23 sh -ec 'rm /etc/cni/net.d/*; umount /var/lib/containerd'
on_host 22 rm -r /etc/containerd
cause='cgroup v1, which Kubernetes 1\.35\.0 refuses'
! on_host 22 test -e /sys/fs/cgroup/cgroup.controllers || cause='cannot fetch .*/v1\.35\.0/'
expect_failure "the cause is named" "$cause"
for n in 22 23; do expect "host $n is untouched" is_untouched $n; done

say "A containerd that will not start"
# The operator would refuse a wrong type itself, but does not look into containerd's inner tables.
with_vars '{containerd_cri_options: {cni: {max_conf_num: "many"}}}'
expect_failure "its last words are given" 'containerd will not start: .*(many|MaxConfNum|max_conf_num)'

say "A kubelet that will not start"
with_vars '{kubeadm_kubelet_args: {"no-such-flag": "1"}}'
expect_failure "its last words are given" 'kubelet will not start: .*unknown flag: --no-such-flag'

say "A firewall that drops the pod network's packets"
on_host 23 iptables -A INPUT -p udp --dport 4789 -j DROP
with_vars '{cluster_ready_timeout: 45}'
expect_failure "Ready nodes are not taken for a working network" 'pod network does not work on worker-1.*UDP port 4789'
on_host 23 iptables -D INPUT -p udp --dport 4789 -j DROP
with '{}'
verify

say "An upgrade that kubeadm refuses is taken back"
real=/opt/bpa/kubernetes/$KUBERNETES_PREVIOUS/bin/kubeadm
on_host 22 install -D /dev/stdin "/opt/bpa/kubernetes/$KUBERNETES/bin/kubeadm" <<SCRIPT
#!/bin/sh
[ "\$1" != upgrade ] || { echo "[ERROR SystemVerification]: this host will not do" >&2; exit 1; }
[ "\$3" != pull ] || exit 0
exec $real "\$@"
SCRIPT
before=$(kubelet_pid 22)
with "{kubernetesVersion: \"$KUBERNETES\"}"
expect_failure "kubeadm's reason is given" 'this host will not do'
with '{}'
await_reason "$NAME" Installed
expect "the kubelet ran on" equals "$before" kubelet_pid 22

say "An upgrade on a master where someone has left a flag that the kubelet will not take"
on_host 22 sh -ec "rm -r /opt/bpa/kubernetes/$KUBERNETES; echo KUBELET_EXTRA_ARGS=--left-behind >/etc/default/kubelet"
with "{kubernetesVersion: \"$KUBERNETES\"}"
expect_failure "its last words are given" 'kubelet will not start: .*unknown flag: --left-behind'
expect "the kubelet lasted until the control plane was upgraded" \
  matches "\"gitVersion\": \"v$KUBERNETES\"" guest "$NAME" get --raw /version
on_host 22 rm /etc/default/kubelet
retry
verify
