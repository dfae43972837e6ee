---
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: upgrade

- name: Checking the quorum
  hosts: bpa_leader
  any_errors_fatal: true
  vars:
    bpa_read_only: true
  tasks:
    - name: Check that all of etcd is healthy
      bpa_etcd:
        via: "{{ bpa_address }}"
      check_mode: true

- name: Downloading the new version
  hosts: bpa_outdated
  any_errors_fatal: true
  tasks:
    - name: Get the binaries
      ansible.builtin.import_role:
        name: host
        tasks_from: binaries
      vars:
        host_activate: false

    - name: Get the control plane's images
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: pull

- name: Upgrading control planes
  hosts: kube_control_plane:&bpa_outdated
  serial: 1
  any_errors_fatal: true
  roles:
    - upgrade

# The inventory's variables are not in scope where `serial` is read.
- name: Upgrading workers
  hosts: bpa_outdated:!kube_control_plane
  serial: "{{ hostvars[groups.all[0]].upgrade_batch | default('20%') }}"
  any_errors_fatal: true
  roles:
    - upgrade

- name: Publishing the kubeconfig
  hosts: bpa_leader
  tasks:
    - name: Publish the renewed kubeconfig
      ansible.builtin.import_role:
        name: cluster
        tasks_from: kubeconfig
