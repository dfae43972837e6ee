---
- name: Claim the host
  ansible.builtin.import_tasks: record.yml

- name: Add the containerd repository
  ansible.builtin.yum_repository:
    name: bpa-containerd
    description: containerd.io
    baseurl: "{{ host_containerd_rpm_repository }}/$releasever/$basearch/stable"
    gpgkey: "{{ host_containerd_rpm_repository }}/gpg"
    gpgcheck: true
    includepkgs: containerd.io
  when:
    - preflight_seen.host.family == 'redhat'
    - "'containerd' in preflight_seen.host.missing"
    - host_containerd_rpm_repository | length > 0

- name: Install packages
  bpa_packages:
    packages: "{{ preflight_seen.host.missing | map('extract', host_packages[preflight_seen.host.family]) | unique | bpa_named }}"
    proxy: "{{ bpa_proxy }}"
  when: preflight_seen.host.missing | length > 0

- name: Open firewalld
  ansible.builtin.command:
    argv: "{{ ['firewall-cmd'] + item.0 + item.1 }}"
  loop: "{{ [[], ['--permanent']] | product([host_port_flags, host_source_flags]) | list }}"
  vars:
    host_port_flags: "{{ host_open_ports | map('regex_replace', '^', '--add-port=') | list }}"
    host_source_flags: [--zone=trusted, "--add-source={{ kube_pods_subnet }}"]
  register: host_firewalld
  changed_when: "'ALREADY' not in host_firewalld.stderr"
  when: preflight_seen.host.firewalld

- name: Get the binaries
  ansible.builtin.import_tasks: binaries.yml

- name: Set up the services
  ansible.builtin.import_tasks: services.yml
