---
- name: Upgrade the node's configuration and static pods
  ansible.builtin.import_role:
    name: kubeadm
    tasks_from: upgrade

- name: Move the pods away, unless they have nowhere to go
  ansible.builtin.import_role:
    name: cluster
    tasks_from: drain
  vars:
    cluster_nodes: ["{{ inventory_hostname }}"]
  when: groups.kube_node != [inventory_hostname]

- name: Put the new binaries on PATH
  ansible.builtin.import_role:
    name: host
    tasks_from: binaries

- name: Restart the services
  ansible.builtin.import_role:
    name: host
    tasks_from: services

- name: Take the node back into service
  ansible.builtin.import_role:
    name: cluster
    tasks_from: ready
  vars:
    cluster_nodes: ["{{ inventory_hostname }}"]

- name: Wait for the control plane to be whole again
  bpa_etcd:
    via: "{{ bpa_address }}"
  when: bpa_is_control_plane

# Last, so that a run which is cut short comes back to this node.
- name: Record the new version
  ansible.builtin.import_role:
    name: host
    tasks_from: record
