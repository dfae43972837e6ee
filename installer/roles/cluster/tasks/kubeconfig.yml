---
- name: Hand over the kubeconfig
  bpa_kubeconfig:
    server: "{{ bpa_control_plane_endpoint | default(bpa_api_server) }}"
