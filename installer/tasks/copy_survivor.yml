---
# Restores the data of the stopped master `survivor` beside that of each master in the play, as the cluster `cluster`.
- name: Pack the data
  bpa_node: {pack_survivor: {}}
  register: bpa_packed
  when: inventory_hostname == survivor

- name: Fetch it for the other masters
  bpa_backup: {pull: {}}
  when: inventory_hostname == survivor and ansible_play_hosts | length > 1

- name: Stage the data
  ansible.builtin.import_tasks: stage_data.yml
  vars:
    sha256: "{{ hostvars[survivor].bpa_packed.sha256 }}"
