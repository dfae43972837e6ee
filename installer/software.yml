---
- name: Installing software
  hosts: all
  tasks:
    - name: Install packages
      bpa_node:
        install_packages:
          packages: "{{ (bpa_package_groups | selectattr('nodes', 'contains', inventory_hostname) | first).packages }}"
