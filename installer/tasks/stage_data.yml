---
- name: Send the archive
  bpa_backup: {push: {}}
  when: inventory_hostname != bpa_survivor | default('')

- name: Restore the snapshot
  bpa_node:
    stage_data: "{{ {'sha256': sha256, 'cluster': bpa_restore.cluster, 'has_checksum': bpa_backup_id is defined} }}"

- name: Remove the archive from the host
  bpa_node: {discard_archive: {}}
