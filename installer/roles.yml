---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: roles

- name: Changing roles
  hosts: bpa_leader
  tasks:
    - name: Set the label and the taint
      bpa_node:
        set_roles:
          names: "{{ bpa_nodes }}"
