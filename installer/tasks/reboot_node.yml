---
- name: See how far an earlier run got
  bpa_node:
    is_rebooted:
      round: "{{ bpa_round }}"
  register: bpa_earlier

- name: Reboot the node, unless that is done
  when: not bpa_earlier.is_done
  block:
    - name: Check that all of etcd is healthy
      bpa_node: {check_etcd: {seconds: 120}}
      when: inventory_hostname in groups.kube_control_plane

    - name: Move the pods away, unless they have nowhere to go
      bpa_node:
        drain:
          name: "{{ inventory_hostname }}"
      delegate_to: "{{ bpa_plan.leader }}"
      when: groups.kube_node != [inventory_hostname]

    - name: Reboot
      bpa_node:
        reboot:
          round: "{{ bpa_round }}"

    - name: Wait for the host
      bpa_node:
        check_reboot: {}
        patience: 1800

    - name: Wait for the control plane to be whole again
      bpa_node: {check_etcd: {seconds: 300}}
      when: inventory_hostname in groups.kube_control_plane

    # The Node may still say Ready from before the reboot. A new pod cannot.
    - name: Try the pod network
      bpa_node:
        probe_network:
          names: ["{{ inventory_hostname }}"]
      delegate_to: "{{ bpa_plan.leader }}"

    - name: Take the node back into service
      bpa_node:
        await_ready:
          names: ["{{ inventory_hostname }}"]
      delegate_to: "{{ bpa_plan.leader }}"

    - name: Record the reboot
      bpa_node:
        finish_reboot:
          round: "{{ bpa_round }}"
