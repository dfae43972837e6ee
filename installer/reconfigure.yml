---
# A host that lost power during its last reconfiguration may be unable to pass preflight with what it has now.
- name: Undoing unfinished changes
  hosts: "{{ ['kube_control_plane'] + bpa_nodes | default([]) }}"
  any_errors_fatal: true
  vars:
    bpa_read_only: true
  tasks:
    - name: Put back the last settings that worked
      bpa_node: {undo_reconfigure: {}}

- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: reconfigure

- name: Reconfiguring nodes
  hosts: kube_control_plane:&bpa_targets
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Reconfigure the node
      ansible.builtin.import_tasks: tasks/reconfigure_node.yml

- name: Reconfiguring nodes
  hosts: bpa_targets:!kube_control_plane
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Reconfigure the node
      ansible.builtin.import_tasks: tasks/reconfigure_node.yml

- name: Storing the cluster's settings
  hosts: bpa_leader
  tasks:
    - name: Reconfigure kube-proxy
      bpa_node: {reconfigure_proxy: {}}

    - name: Store what joins and upgrades read
      bpa_node: {upload_config: {}}

    - name: Try the virtual IP
      bpa_node: {await_virtual_ip: {}}
      when: bpa_virtual_ip is defined

    - name: Hand over the kubeconfig, whose address may have changed
      bpa_node: {kubeconfig: {}}
