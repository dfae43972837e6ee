---
# Derived from the inventory and the operator's settings. What users may tune is in the roles' defaults.
bpa_address: "{{ ip6 | default(ip) }}"
bpa_is_control_plane: "{{ inventory_hostname in groups.kube_control_plane }}"
bpa_api_server: "{{ '[' ~ bpa_address ~ ']' if ':' in bpa_address else bpa_address }}:6443"
bpa_pod_network: "{{ kube_network_plugin | default('bpa') != 'none' }}"

# Without an endpoint of the user's, every node reaches the API servers through its own agent.
bpa_proxy_port: 6445
bpa_endpoint: "{{ bpa_control_plane_endpoint | default('127.0.0.1:' ~ bpa_proxy_port) }}"

bpa_record:
  cluster: "{{ bpa_cluster | string }}"
  cluster_id: "{{ bpa_cluster_id | default('') | string }}"
  name: "{{ inventory_hostname | string }}"
  address: "{{ bpa_address }}"
  control_plane: "{{ bpa_is_control_plane }}"
  version: "{{ kube_version }}"
  pod_subnet: "{{ kube_pods_subnet }}"
  service_subnet: "{{ kube_service_addresses }}"
  endpoint: "{{ bpa_endpoint }}"
  cloud_provider: "{{ bpa_cloud_provider | default('none') }}"

bpa_binary_mirror: "{{ lookup('ansible.builtin.env', 'BPA_BINARY_MIRROR') or 'https://dl.k8s.io' }}"
bpa_image_mirror: "{{ lookup('ansible.builtin.env', 'BPA_IMAGE_MIRROR') }}"
bpa_proxy:
  http_proxy: "{{ lookup('ansible.builtin.env', 'BPA_HTTP_PROXY') }}"
  https_proxy: "{{ lookup('ansible.builtin.env', 'BPA_HTTPS_PROXY') }}"
  no_proxy: "{{ [lookup('ansible.builtin.env', 'BPA_NO_PROXY'), 'localhost', '127.0.0.1'] | select | join(',') }}"
bpa_binaries: "{{ ['kubeadm', 'kubelet'] + (['kubectl'] if bpa_is_control_plane else []) }}"
