---
- name: Read the kubeconfig
  ansible.builtin.slurp:
    src: /etc/kubernetes/admin.conf
  register: cluster_admin

- name: Hand over the kubeconfig
  ansible.builtin.copy:
    content: "{{ cluster_admin.content | b64decode | from_yaml | bpa_point_kubeconfig(cluster_server) | to_nice_yaml(indent=2) }}"
    dest: "{{ lookup('ansible.builtin.env', 'BPA_OUT') }}/kubeconfig"
    mode: "0644"
  vars:
    cluster_server: https://{{ bpa_control_plane_endpoint | default(bpa_api_server) }}
  delegate_to: localhost
  become: false
