---
- name: Set up the kernel
  bpa_files:
    service: bpa-kernel
    files:
      - path: /etc/sysctl.d/90-bpa.conf
        content: "{{ lookup('ansible.builtin.template', 'sysctl.conf.j2') }}"
      - path: /etc/systemd/system/bpa-kernel.service
        content: "{{ lookup('ansible.builtin.file', 'bpa-kernel.service') }}"

- name: Set up containerd
  ansible.builtin.import_role:
    name: containerd

- name: Start the node agent
  bpa_files:
    service: bpa-agent
    files: "{{ host_agent_files + (playbook_dir ~ '/agent') | bpa_sources('/opt/bpa/agent') }}"
  vars:
    host_agent_files:
      - path: /etc/bpa/agent.json
        json: "{{ host_agent_config }}"
      - path: /etc/systemd/system/bpa-agent.service
        content: "{{ lookup('ansible.builtin.file', 'bpa-agent.service') }}"
  when: bpa_pod_network or bpa_control_plane_endpoint is undefined

- name: Set up the kubelet
  bpa_files:
    service: kubelet
    # On a new node, kubeadm starts it.
    start: "{{ group_names | intersect(['bpa_founder', 'bpa_joining']) | length == 0 }}"
    files:
      - path: /etc/systemd/system/kubelet.service
        content: "{{ lookup('ansible.builtin.template', 'kubelet.service.j2') }}"
      - path: /etc/systemd/system/kubelet.service.d/10-kubeadm.conf
        content: "# Hides the drop-in of a packaged kubeadm, which would start another kubelet."
