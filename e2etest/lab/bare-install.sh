#!/usr/bin/env bash
# usage: bare-install.sh POD_SUBNET NAME=ADDRESS...
#
# The least that turns lab hosts into a cluster: no checks, and every host at once. The first host is the control plane.
# It prints the admin kubeconfig. It makes the management cluster, is the benchmark's baseline, and does the work of the
# KUD stand-in. Settings: KUBERNETES, BINARY_MIRROR, IMAGE_MIRROR, and SSH_CONFIG, a file.
set -euo pipefail

subnet=$1
shift
names=("${@%=*}")
addresses=("${@#*=}")

on() { ssh -F "$SSH_CONFIG" "root@${addresses[$1]}" bash -eu -o pipefail; }
node_subnet() { echo "${subnet%.*.*}.$(($(cut -d. -f3 <<<"$subnet") + $1)).0/24"; }

set_up() {
  local other routes='' programs="kubeadm kubelet"
  (($1)) || programs+=" kubectl"
  for other in "${!addresses[@]}"; do
    ((other == $1)) || routes+="ip route add $(node_subnet "$other") via ${addresses[other]}; "
  done
  on "$1" <<SCRIPT
fetch() { python3 -c 'import sys, urllib.request as web; sys.stdout.buffer.write(web.urlopen(sys.argv[1]).read())' "\$1"; }
for program in $programs; do
  url=$BINARY_MIRROR/release/v$KUBERNETES/bin/linux/\$(dpkg --print-architecture)/\$program
  fetch "\$url" >"/usr/local/bin/\$program"
  echo "\$(fetch "\$url.sha256")  /usr/local/bin/\$program" | sha256sum --check
  chmod +x "/usr/local/bin/\$program"
done
mkdir -p /etc/containerd/certs.d/registry.k8s.io /etc/cni/net.d
echo '[host."$IMAGE_MIRROR"]' >/etc/containerd/certs.d/registry.k8s.io/hosts.toml
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "\$(kubeadm config images list --kubernetes-version $KUBERNETES | grep pause)"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
registry.config_path = "/etc/containerd/certs.d"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
END
cat >/etc/cni/net.d/10-lab.conflist <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipMasq": true, "ipam": {"type": "host-local", "subnet": "$(node_subnet "$1")"}}]}
END
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --node-ip=${addresses[$1]} \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \$KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
END
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-confold \
  containerd containernetworking-plugins iptables </dev/null
systemctl start containerd
echo 1 >/proc/sys/net/ipv4/ip_forward
$routes
SCRIPT
}

init() {
  on 0 <<SCRIPT
cat >kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: ${addresses[0]}}
nodeRegistration: {name: ${names[0]}, taints: []}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$KUBERNETES
networking: {podSubnet: $subnet}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
END
kubeadm init --config kubeadm.yaml --ignore-preflight-errors=SystemVerification
SCRIPT
}

join() { on "$1" <<<"$join_command --node-name ${names[$1]} --ignore-preflight-errors=SystemVerification"; }

# at_once FUNCTION INDEX...
at_once() {
  local index job jobs=()
  for index in "${@:2}"; do
    "$1" "$index" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

indexes=("${!addresses[@]}")
{
  at_once set_up "${indexes[@]}"
  init
  join_command=$(on 0 <<<"kubeadm token create --print-join-command")
  at_once join "${indexes[@]:1}"
} >&2
on 0 <<<"cat /etc/kubernetes/admin.conf"
