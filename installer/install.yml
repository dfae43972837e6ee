---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: install

- name: Bring in all nodes
  ansible.builtin.import_playbook: join.yml
