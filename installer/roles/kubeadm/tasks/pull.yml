---
- name: Pull images
  bpa_kubeadm:
    command: pull
    version: "{{ kube_version }}"
    documents: "{{ kubeadm_init_documents }}"
  when: bpa_is_control_plane and group_names | intersect(['bpa_founder', 'bpa_joining', 'bpa_outdated']) | length > 0
