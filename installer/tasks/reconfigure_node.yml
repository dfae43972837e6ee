---
- name: Apply the settings
  bpa_node: {reconfigure: {}}

# The Node may still say Ready from before a restart. A new pod cannot.
- name: Check that a pod starts with them
  bpa_node:
    probe_network:
      names: ["{{ inventory_hostname }}"]
  delegate_to: "{{ bpa_plan.leader }}"
  register: bpa_probe
  ignore_errors: true

- name: Check that the node is Ready
  bpa_node:
    await_ready:
      names: ["{{ inventory_hostname }}"]
  delegate_to: "{{ bpa_plan.leader }}"
  register: bpa_gate
  ignore_errors: true
  when: bpa_probe is not failed

- name: Keep the settings, or put the former ones back
  bpa_node:
    conclude_reconfigure:
      complaint: "{{ bpa_probe.msg | default(bpa_gate.msg) | default('') }}"

- name: Read the certificates
  bpa_node: {report: {}}
