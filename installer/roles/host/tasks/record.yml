---
- name: Record what the host is
  bpa_files:
    files:
      - path: /etc/bpa/node.json
        json: "{{ bpa_record }}"
