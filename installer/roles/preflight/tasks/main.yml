---
- name: Note the time
  ansible.builtin.set_fact:
    preflight_began: "{{ now().timestamp() }}"
  run_once: true # noqa: run-once[task]

- name: Inspect the host
  bpa_inspect:
    wanted: "{{ bpa_record }}"
  register: preflight_seen

- name: Plan the run
  ansible.builtin.set_fact:
    preflight_plan: "{{ preflight_order | map('extract', hostvars, ['preflight_seen', 'host']) | list | bpa_plan(preflight_run) }}"
  vars:
    preflight_order: "{{ (groups.kube_control_plane + groups.all) | unique | select('in', ansible_play_hosts) | list }}"
    preflight_run:
      step: "{{ bpa_step }}"
      targets: "{{ bpa_nodes | default(groups.all) }}"
      began: "{{ preflight_began }}"
      now: "{{ now().timestamp() }}"
      proxy_port: "{{ 0 if bpa_control_plane_endpoint is defined else bpa_proxy_port }}"
      image_mirror: "{{ bpa_image_mirror != '' }}"
      ignored: "{{ kubeadm_ignore_preflight_errors | default([]) }}"
      network_plugin: "{{ kube_network_plugin | default('bpa') }}"
  run_once: true # noqa: run-once[task]

- name: Check the host
  ansible.builtin.fail:
    msg: "{{ preflight_plan.refusals[inventory_hostname] }}"
  when: inventory_hostname in preflight_plan.refusals

- name: Give each host its part
  ansible.builtin.add_host:
    name: "{{ item.key }}"
    groups: "{{ item.value }}"
  loop: "{{ preflight_plan.parts | dict2items | selectattr('value') | list }}"
  changed_when: false

- name: Look for the Kubernetes binaries
  bpa_binaries:
    mirror: "{{ bpa_binary_mirror }}"
    version: "{{ kube_version }}"
    architecture: "{{ preflight_seen.host.architecture }}"
    names: "{{ bpa_binaries }}"
    proxy: "{{ bpa_proxy }}"
  check_mode: true
  changed_when: false
  when: group_names | intersect(['bpa_founder', 'bpa_joining', 'bpa_outdated']) | length > 0
