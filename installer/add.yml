---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: add

- name: Bring in the new nodes
  ansible.builtin.import_playbook: join.yml
