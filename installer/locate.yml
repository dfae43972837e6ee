---
- name: Looking for nodes at their new addresses
  hosts: all
  vars:
    bpa_read_only: true
  tasks:
    - name: Read the host's addresses
      bpa_node:
        locate: "{{ bpa_moves[inventory_hostname] }}"
