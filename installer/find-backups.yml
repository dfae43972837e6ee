---
- name: Looking for backups
  hosts: localhost
  vars:
    bpa_read_only: true
  tasks:
    - name: Open the store
      bpa_backup: {list: {}}
