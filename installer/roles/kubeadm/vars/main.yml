---
kubeadm_runtime_args: "{{ {'cgroup-driver': 'cgroupfs'} if preflight_seen.host.containerd and not preflight_seen.host.containerd.systemd_cgroup else {} }}"
# The cloud provider finds a Node's VM by this label, since clusters may share node names.
kubeadm_instance_label: node.kubernetes.io/instance-id={{ bpa_instance_id | default('') }}
kubeadm_cloud_args:
  cloud-provider: external
  node-labels: "{{ [kubeadm_kubelet_args.get('node-labels'), kubeadm_instance_label] | select | join(',') }}"
kubeadm_fixed_args: "{{ {'node-ip': bpa_address} | combine(kubeadm_cloud_args if bpa_cloud_provider is defined else {}) }}"
kubeadm_registration:
  name: "{{ inventory_hostname | string }}"
  criSocket: unix:///run/containerd/containerd.sock
  ignorePreflightErrors: "{{ kubeadm_ignore_preflight_errors }}"
  kubeletExtraArgs: "{{ kubeadm_runtime_args | combine(kubeadm_kubelet_args, kubeadm_fixed_args) | bpa_flags }}"
  taints: "{{ [] if inventory_hostname in groups.kube_node else [{'key': 'node-role.kubernetes.io/control-plane', 'effect': 'NoSchedule'}] }}"

kubeadm_fixed_cluster:
  apiVersion: kubeadm.k8s.io/v1beta4
  kind: ClusterConfiguration
  clusterName: "{{ bpa_cluster | string }}"
  kubernetesVersion: v{{ kube_version }}
  controlPlaneEndpoint: "{{ bpa_endpoint }}"
  networking:
    podSubnet: "{{ kube_pods_subnet }}"
    serviceSubnet: "{{ kube_service_addresses }}"
kubeadm_base_kubelet:
  apiVersion: kubelet.config.k8s.io/v1beta1
  kind: KubeletConfiguration
  cgroupDriver: systemd
  # The host keeps its swap, and the kubelet gives pods none of it.
  failSwapOn: false
kubeadm_base_proxy:
  apiVersion: kubeproxy.config.k8s.io/v1alpha1
  kind: KubeProxyConfiguration

kubeadm_init_documents:
  - apiVersion: kubeadm.k8s.io/v1beta4
    kind: InitConfiguration
    localAPIEndpoint:
      advertiseAddress: "{{ bpa_address }}"
    nodeRegistration: "{{ kubeadm_registration }}"
    skipPhases: "{{ kubeadm_skip_phases }}"
    # kubeadm insists on a token of its own, which nothing uses.
    bootstrapTokens:
      - ttl: 1m
  - "{{ kubeadm_cluster_config | combine(kubeadm_fixed_cluster, recursive=true) }}"
  - "{{ kubeadm_base_kubelet | combine(kubeadm_kubelet_config, recursive=true) }}"
  - "{{ kubeadm_base_proxy | combine(kubeadm_proxy_config, recursive=true) }}"

kubeadm_join_worker:
  apiVersion: kubeadm.k8s.io/v1beta4
  kind: JoinConfiguration
  nodeRegistration: "{{ kubeadm_registration }}"
kubeadm_join_control_plane:
  controlPlane:
    localAPIEndpoint:
      advertiseAddress: "{{ bpa_address }}"
