---
# Sorts the hosts into the groups that the other plays name; see plugins/filter/bpa_preflight.py.
- name: Running preflight checks
  hosts: "{{ ['kube_control_plane'] + bpa_nodes | default(['all']) }}"
  any_errors_fatal: true
  vars:
    bpa_read_only: true
  roles:
    - preflight
