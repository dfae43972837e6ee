---
# The package for each thing that bpa_inspect may find missing.
host_packages:
  debian:
    containerd: "{{ host_containerd_package }}"
    runc: "{{ 'runc' if host_containerd_package == 'containerd' else host_containerd_package }}"
    cni: containernetworking-plugins
    iptables: iptables
    ip: iproute2
    mount: mount
    modprobe: kmod
    certificates: ca-certificates
    apparmor: apparmor
  redhat:
    containerd: "{{ host_containerd_package }}"
    runc: "{{ host_containerd_package if 'containerd' in preflight_seen.host.missing else 'runc' }}"
    cni: containernetworking-plugins
    iptables: iptables-nft
    ip: iproute
    mount: util-linux
    modprobe: kmod
    certificates: ca-certificates
    apparmor: apparmor-parser

host_open_ports: >-
  {{ ['10250/tcp', '10256/tcp', '30000-32767/tcp', '30000-32767/udp', host_vxlan_port ~ '/udp']
     + (['6443/tcp', '2379-2380/tcp'] if bpa_is_control_plane else []) }}

host_agent_config:
  name: "{{ inventory_hostname | string }}"
  address: "{{ bpa_address }}"
  endpoint: "{{ bpa_endpoint }}"
  proxy: "{{ bpa_control_plane_endpoint is undefined }}"
  # Only until the agent has read the Nodes for itself.
  control_planes: "{{ groups.kube_control_plane | map('extract', hostvars, 'bpa_address') | list }}"
  network: "{{ host_network if bpa_pod_network else {} }}"
host_network:
  pod_subnet: "{{ kube_pods_subnet }}"
  service_subnet: "{{ kube_service_addresses }}"
  port: "{{ host_vxlan_port }}"
