---
- name: Run kubeadm upgrade
  bpa_kubeadm:
    command: "{{ 'upgrade-cluster' if inventory_hostname == groups.kube_control_plane[0] else 'upgrade-node' }}"
    version: "{{ kube_version }}"
    ignore: "{{ kubeadm_ignore_preflight_errors }}"
