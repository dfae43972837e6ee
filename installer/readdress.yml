---
# The inventory has the new addresses, and bpa_moves names the nodes that get one. A run that is tried again starts from the top.
- name: Check the hosts
  ansible.builtin.import_playbook: preflight.yml
  vars:
    bpa_step: readdress

- name: Checking the new addresses
  hosts: all
  any_errors_fatal: true
  vars:
    bpa_read_only: true
  tasks:
    - name: Read the host's addresses
      bpa_node:
        locate: "{{ bpa_moves[inventory_hostname] }}"
      register: bpa_located
      when: inventory_hostname in bpa_moves

    - name: Check the host
      ansible.builtin.fail:
        msg: it has {{ bpa_moves[inventory_hostname].from }} again, so it is not moved
      when: bpa_located.report.keepsAddress | default(false)

    # The first master to boot at a new site is the only one that any source has seen there.
    - name: Count the masters
      ansible.builtin.fail:
        msg: too few masters answer for a quorum, so none is moved yet
      vars:
        answering: "{{ groups.kube_control_plane | intersect(ansible_play_hosts) }}"
        living: "{{ groups.kube_control_plane | difference(bpa_absent) }}"
      when: bpa_moves_masters and inventory_hostname in answering and 2 * (answering | length) <= living | length

    - name: Check that the API server works
      bpa_node: {check_api: {}}
      when: inventory_hostname in groups.bpa_leader and not bpa_moves_masters

- name: Moving masters
  hosts: "{{ 'kube_control_plane' if bpa_moves_masters | default(false) else '!all' }}"
  any_errors_fatal: true
  tasks:
    - name: Give the node its address
      bpa_node: {readdress: {}}

    - name: Start etcd
      bpa_node: {resume_etcd: {}}
      register: bpa_resumed

    - name: Choose how etcd learns the addresses
      bpa_node:
        plan_etcd_move:
          members: "{{ ansible_play_hosts | map('extract', hostvars, 'bpa_resumed') | map(attribute='member') | list }}"
          silent: "{{ groups.kube_control_plane | difference(ansible_play_hosts + bpa_absent) }}"
      register: bpa_way
      run_once: true # noqa: run-once[task]

    - name: Update etcd's members
      bpa_node: {update_members: {}}
      when: inventory_hostname == bpa_way.through | default('')

    - name: Rebuild etcd from its newest data
      when: bpa_way.rebuild is defined
      block:
        - name: Stop the control plane
          bpa_node: {stop_for_rebuild: {}}
          register: bpa_stopped

        - name: Copy the newest data to every master
          ansible.builtin.import_tasks: tasks/copy_survivor.yml
          vars:
            revisions: "{{ ansible_play_hosts | map('extract', hostvars, ['bpa_stopped', 'revision']) | list }}"
            survivor: "{{ ansible_play_hosts[revisions.index(revisions | max)] }}"
            cluster: "{{ bpa_way.rebuild }}"

        - name: Put the data in place
          bpa_node:
            swap_data:
              round: move-{{ bpa_request }}

        - name: Start etcd again
          bpa_node: {start_restored_etcd: {}}

    - name: Start the control plane
      bpa_node: {finish_move: {}}

# A worker's agent would learn the masters' former addresses again if their Nodes still showed those.
- name: Waiting for the masters
  hosts: bpa_leader
  any_errors_fatal: true
  tasks:
    - name: Hand over the kubeconfig
      bpa_node: {kubeconfig: {}}
      when: bpa_moves_masters

    - name: Wait for the Nodes to show their addresses
      bpa_node:
        await_addresses: "{{ bpa_moves | dict2items | selectattr('key', 'in', groups.kube_control_plane) | items2dict }}"

- name: Moving workers
  hosts: all:!kube_control_plane
  any_errors_fatal: true
  tasks:
    - name: Give the node its address
      bpa_node: {readdress: {}}

- name: Waiting for the nodes
  hosts: bpa_leader
  any_errors_fatal: true
  tasks:
    - name: Wait for the Nodes to show their addresses
      bpa_node:
        await_addresses: "{{ bpa_moves }}"

    - name: Wait for the nodes to be Ready
      bpa_node:
        await_ready:
          names: "{{ bpa_moves | list }}"
          of_any_version: true

    - name: Try the pod network
      bpa_node:
        probe_network:
          names: "{{ bpa_moves | list }}"

- name: Reading the certificates
  hosts: all
  tasks:
    - name: Read the certificates
      bpa_node: {report: {}}
