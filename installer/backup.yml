---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: backup

- name: Backing up
  hosts: bpa_leader
  vars:
    bpa_read_only: true
  tasks:
    - name: Open the store
      bpa_backup: {list: {}}

    - name: Take and store a backup
      block:
        - name: Take a snapshot, and restore it on trial
          bpa_node: {back_up: {}}
          register: bpa_taken

        - name: Store the backup, and read it back
          bpa_backup:
            put:
              description: "{{ bpa_taken.description }}"
      always:
        - name: Remove the archive from the host
          bpa_node: {discard_archive: {}}
