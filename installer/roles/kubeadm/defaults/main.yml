---
# Merged into kubeadm's ClusterConfiguration, KubeletConfiguration and KubeProxyConfiguration at the install.
kubeadm_cluster_config: {}
kubeadm_kubelet_config: {}
kubeadm_proxy_config: {}
# Kubelet flags, by name without the dashes, for nodes that join from now on.
kubeadm_kubelet_args: {}
# Phases of `kubeadm init` to leave out, such as addon/kube-proxy.
kubeadm_skip_phases: []
# Checks to let pass, such as NumCPU, Mem or Port-10250.
kubeadm_ignore_preflight_errors: []
