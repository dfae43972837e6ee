---
- name: Run kubeadm init
  bpa_kubeadm:
    command: init
    version: "{{ kube_version }}"
    documents: "{{ kubeadm_init_documents }}"
