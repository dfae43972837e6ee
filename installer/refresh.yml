---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: refresh

- name: Reading the kubeconfig
  hosts: bpa_leader
  vars:
    bpa_read_only: true
  tasks:
    - name: Hand over the kubeconfig
      bpa_node: {kubeconfig: {}}

- name: Report on the hosts
  ansible.builtin.import_playbook: report.yml
