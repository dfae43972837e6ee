---
# Sorts the hosts into the groups that the other plays name; see node/src/decide/preflight.rs.
- name: Running preflight checks
  hosts: "{{ ['kube_control_plane'] + bpa_nodes | default(['all']) }}"
  any_errors_fatal: true
  vars:
    bpa_read_only: true
  tasks:
    - name: Inspect the host
      bpa_node:
        inspect:
          operation: "{{ bpa_step }}"
          targets: "{{ bpa_nodes | default(groups.all) }}"
      register: bpa_seen
      ignore_errors: "{{ bpa_step == 'renew' }}"

    - name: Plan the run
      bpa_node:
        plan:
          operation: "{{ bpa_step }}"
          targets: "{{ bpa_nodes | default(groups.all) }}"
          hosts: "{{ in_order | map('extract', hostvars, 'bpa_seen') | selectattr('facts', 'defined') | list }}"
      vars:
        in_order: "{{ (groups.kube_control_plane + groups.all) | unique | select('in', ansible_play_hosts) | list }}"
      register: bpa_plan
      run_once: true # noqa: run-once[task]

    - name: Take the parts of the plan
      ansible.builtin.import_tasks: tasks/take_parts.yml
      vars:
        plan: "{{ bpa_plan }}"
