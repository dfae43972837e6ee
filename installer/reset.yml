---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: reset

# Workers first: if the run is cut short, the control planes still vouch for the rest.
- name: Resetting workers
  hosts: bpa_targets:!kube_control_plane
  any_errors_fatal: true
  tasks:
    - name: Wipe the host
      bpa_node: {wipe: {}}

- name: Resetting control planes
  hosts: bpa_targets:&kube_control_plane
  tasks:
    - name: Wipe the host
      bpa_node: {wipe: {}}
