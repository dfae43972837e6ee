---
- name: Wait for the nodes to be Ready
  bpa_nodes:
    state: ready
    names: "{{ cluster_nodes }}"
    workers: "{{ groups.kube_node }}"
    version: "{{ kube_version }}"
    network: "{{ bpa_pod_network }}"
    timeout: "{{ cluster_ready_timeout }}"
  delegate_to: "{{ preflight_plan.leader }}"
