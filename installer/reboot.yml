---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: reboot

- name: Rebooting nodes
  hosts: kube_control_plane:&bpa_targets
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Reboot the node
      ansible.builtin.import_tasks: tasks/reboot_node.yml

- name: Rebooting nodes
  hosts: bpa_targets:!kube_control_plane
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Reboot the node
      ansible.builtin.import_tasks: tasks/reboot_node.yml
