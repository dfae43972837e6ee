---
- name: Run kubeadm upgrade
  bpa_node: {upgrade: {}}

- name: Move the pods away, unless they have nowhere to go
  bpa_node:
    drain:
      name: "{{ inventory_hostname }}"
  delegate_to: "{{ bpa_plan.leader }}"
  when: groups.kube_node != [inventory_hostname]

- name: Restart the services
  bpa_node: {activate: {}}

- name: Take the node back into service
  bpa_node:
    await_ready:
      names: ["{{ inventory_hostname }}"]
  delegate_to: "{{ bpa_plan.leader }}"

- name: Wait for the control plane to be whole again
  bpa_node: {check_etcd: {seconds: 120}}
  when: inventory_hostname in groups.kube_control_plane

# Last, so that a run which is cut short comes back to this node.
- name: Record the new version
  bpa_node: {record: {}}
