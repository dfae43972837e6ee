---
- name: Send the archive
  bpa_backup: {push: {}}
  when: inventory_hostname != survivor | default('')

- name: Restore the snapshot
  bpa_node:
    stage_data: "{{ {'sha256': sha256, 'cluster': cluster, 'has_checksum': survivor is undefined} }}"

- name: Remove the archive from the host
  bpa_node: {discard_archive: {}}
