---
- name: Drain the node
  bpa_nodes:
    state: drained
    names: "{{ cluster_nodes }}"
    timeout: "{{ cluster_drain_timeout }}"
  delegate_to: "{{ preflight_plan.leader }}"
