---
- name: Download the Kubernetes binaries
  bpa_binaries:
    mirror: "{{ bpa_binary_mirror }}"
    version: "{{ kube_version }}"
    architecture: "{{ preflight_seen.host.architecture }}"
    names: "{{ bpa_binaries }}"
    activate: "{{ host_activate | default(true) }}"
    proxy: "{{ bpa_proxy }}"
  register: host_release
