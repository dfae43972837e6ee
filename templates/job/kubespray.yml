# What Kubespray leaves to be done by hand. Each run picks one play by its tag.
# The mark lies in the folder that Kubespray's reset removes. `raw` works before Kubespray has installed Python.
- name: Check that the hosts hold no other cluster
  hosts: all
  gather_facts: false
  tags: [inspect]
  roles: [kubespray_defaults]
  tasks:
    - name: Look for a cluster
      ansible.builtin.raw: >-
        if test -e {{ kube_config_dir | quote }}/kubelet.conf &&
        ! grep -sqF {{ bpa_mark | quote }} {{ kube_config_dir | quote }}/bpa-cluster; then echo occupied; fi
      register: bpa_found
      changed_when: false

    - name: Refuse another cluster's host
      ansible.builtin.fail:
        msg: >-
          it is a node of another cluster, or of an install of this one that began with other subnets, endpoint,
          version or first master; put those back, reset the machine, or name another
      when: "'occupied' in bpa_found.stdout"

- name: Check that rsync can use sudo
  hosts: all
  gather_facts: false
  become: false
  tags: [rsync]
  tasks:
    - name: Try sudo without a password
      ansible.builtin.raw: sudo -n true
      register: bpa_sudo
      changed_when: false
      failed_when: false

    - name: Refuse a host that wants one
      ansible.builtin.fail:
        msg: >-
          download_run_once and download_force_cache copy files with rsync, which cannot give sudo a password;
          let {{ ansible_user }} use sudo without one, or take them out of spec.vars
      when: bpa_sudo.rc != 0

- name: Mark the hosts
  hosts: all
  gather_facts: false
  tags: [mark]
  roles: [kubespray_defaults]
  tasks:
    - name: Write the mark
      ansible.builtin.raw: >-
        mkdir -p {{ kube_config_dir | quote }} &&
        echo {{ bpa_mark | quote }} >{{ kube_config_dir | quote }}/bpa-cluster
      changed_when: true

# Without a load balancer, kubeadm gives out the address of the master that was first at the time.
- name: Stop relying on the master that leaves
  hosts: kube_control_plane
  gather_facts: false
  any_errors_fatal: true
  tags: [repoint]
  roles: [kubespray_defaults]
  vars:
    bpa_host: "{{ '[%s]' % main_access_ip if ':' in main_access_ip else main_access_ip }}"
    bpa_server: "server: https://{{ bpa_host }}:{{ kube_apiserver_port }}"
  tasks:
    - name: Point admin.conf at this master
      ansible.builtin.replace:
        path: "{{ kube_config_dir }}/admin.conf"
        regexp: "server: https://.*"
        replace: "{{ bpa_server }}"

    - name: Point nodes that join at the first master
      when: inventory_hostname == groups['kube_control_plane'][0]
      block:
        - name: Read cluster-info
          ansible.builtin.command: "{{ kubectl }} -n kube-public get configmap cluster-info -o json"
          register: bpa_info
          changed_when: false

        - name: Write cluster-info
          vars:
            bpa_old: "{{ (bpa_info.stdout | from_json).data.kubeconfig }}"
          ansible.builtin.command:
            cmd: >-
              {{ kubectl }} -n kube-public patch configmap cluster-info --type merge --patch
              {{ {'data': {'kubeconfig': bpa_old | regex_replace('server: https://.*', bpa_server)} } | to_json | quote }}
          changed_when: true

- name: Change where pods may run
  hosts: kube_control_plane[0]
  gather_facts: false
  tags: [kubectl]
  roles: [kubespray_defaults]
  tasks:
    - name: Run kubectl
      ansible.builtin.command: "{{ kubectl }} {{ item | map('quote') | join(' ') }}"
      loop: "{{ bpa_commands }}"
      changed_when: true
