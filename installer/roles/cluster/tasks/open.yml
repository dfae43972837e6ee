---
- name: Admit new nodes
  bpa_admission:
    state: open
    objects: "{{ cluster_agent_rights if bpa_pod_network or bpa_control_plane_endpoint is undefined else [] }}"
  register: cluster_admission
