---
- name: Installing software
  hosts: "{{ bpa_packages | default(['all']) | list }}"
  tasks:
    - name: Install packages
      bpa_packages:
        packages: "{{ bpa_packages[inventory_hostname] }}"
        proxy: "{{ bpa_proxy }}"
