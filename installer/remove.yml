---
# A node that is removed ungracefully is not among the run's hosts, so the plays for bpa_targets do nothing.
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: remove

- name: Checking the quorum
  hosts: bpa_leader
  any_errors_fatal: true
  vars:
    bpa_read_only: true
  tasks:
    - name: Check that etcd can spare the node
      bpa_etcd:
        via: "{{ bpa_address }}"
        name: "{{ bpa_nodes[0] }}"
        address: "{{ hostvars[bpa_nodes[0]].bpa_address }}"
      check_mode: true
      changed_when: false
      when: bpa_nodes[0] in groups.kube_control_plane

- name: Draining the node
  hosts: bpa_leader
  any_errors_fatal: true
  tasks:
    - name: Publish a kubeconfig for a control plane that stays
      ansible.builtin.import_role:
        name: cluster
        tasks_from: kubeconfig

    - name: Move the pods away
      ansible.builtin.import_role:
        name: cluster
        tasks_from: drain
      vars:
        cluster_nodes: "{{ bpa_nodes }}"
      when: bpa_nodes[0] in groups.bpa_targets | default([]) and hostvars[bpa_nodes[0]].preflight_seen.host.progress in ['join', 'joined']

- name: Removing the node
  hosts: bpa_leader:bpa_targets
  any_errors_fatal: true
  tasks:
    - name: Mark the host as leaving
      bpa_wipe:
        announce_only: true
      when: inventory_hostname in bpa_nodes

    - name: Leave etcd
      bpa_etcd:
        via: "{{ bpa_address }}"
        name: "{{ bpa_nodes[0] }}"
        address: "{{ hostvars[bpa_nodes[0]].bpa_address }}"
      when: inventory_hostname not in bpa_nodes and bpa_nodes[0] in groups.kube_control_plane

    - name: Wipe the host
      bpa_wipe:
      when: inventory_hostname in bpa_nodes

    - name: Delete the Node
      bpa_nodes:
        state: absent
        names: "{{ bpa_nodes }}"
      when: inventory_hostname not in bpa_nodes
