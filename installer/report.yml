---
# Without a report, the operator goes by the dates that it knew, so a failure here fails no run.
- name: Reading certificates
  hosts: bpa_targets
  vars:
    bpa_read_only: true
  tasks:
    - name: Read the certificates
      bpa_node: {report: {}}
      register: bpa_report
      ignore_errors: true
