---
- name: Run kubeadm join
  bpa_kubeadm:
    command: join
    version: "{{ kube_version }}"
    endpoint: "{{ bpa_endpoint }}"
    documents:
      - "{{ kubeadm_join_worker | combine(kubeadm_join_control_plane if bpa_is_control_plane else {}) }}"
    credentials: "{{ hostvars[preflight_plan.leader].cluster_admission['control_plane' if bpa_is_control_plane else 'worker'] }}"
