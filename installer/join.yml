---
# A host that comes without its old state, reinstalled or half removed, must not meet its old self.
- name: Clearing leftovers
  hosts: bpa_leader:!bpa_founder
  any_errors_fatal: true
  tasks:
    - name: Remove stale etcd members
      bpa_etcd:
        via: "{{ bpa_address }}"
        name: "{{ item.key }}"
        address: "{{ item.value }}"
        same_address_only: true
      loop: "{{ preflight_plan.fresh | dict2items | selectattr('key', 'in', groups.kube_control_plane) | list }}"

    - name: Delete stale Nodes
      bpa_nodes:
        state: absent
        names: "{{ preflight_plan.fresh | list }}"
        only_at: "{{ preflight_plan.fresh }}"
      when: preflight_plan.fresh | length > 0

- name: Preparing hosts
  hosts: bpa_targets
  any_errors_fatal: true
  tasks:
    - name: Finish an earlier removal
      bpa_wipe:
      when: "'bpa_leftovers' in group_names"

    - name: Set up the host
      ansible.builtin.import_role:
        name: host

    - name: Get the control plane's images
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: pull

- name: Starting the control plane
  hosts: bpa_founder
  any_errors_fatal: true
  tasks:
    - name: Found the cluster
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: init

- name: Publishing the kubeconfig
  hosts: bpa_leader
  any_errors_fatal: true
  tasks:
    - name: Let nodes in
      ansible.builtin.import_role:
        name: cluster
        tasks_from: open

    - name: Publish the kubeconfig
      ansible.builtin.import_role:
        name: cluster
        tasks_from: kubeconfig

# etcd takes one new member at a time.
- name: Joining control planes
  hosts: bpa_joining:&kube_control_plane
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Join as a control plane
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: join

- name: Joining workers
  hosts: bpa_joining:!kube_control_plane
  any_errors_fatal: true
  tasks:
    - name: Join as a worker
      ansible.builtin.import_role:
        name: kubeadm
        tasks_from: join

- name: Waiting for nodes
  hosts: bpa_leader
  any_errors_fatal: true
  tasks:
    - name: Revoke the join token
      bpa_admission:
        state: closed

    - name: Wait for the nodes
      ansible.builtin.import_role:
        name: cluster
        tasks_from: ready
      vars:
        cluster_nodes: "{{ groups.bpa_targets }}"
