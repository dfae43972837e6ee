---
- name: Check the host
  ansible.builtin.fail:
    msg: "{{ plan.refusals[inventory_hostname] }}"
  when: inventory_hostname in plan.refusals

- name: Give each host its part
  ansible.builtin.add_host:
    name: "{{ item.key }}"
    groups: "{{ item.value }}"
  loop: "{{ plan.parts | dict2items | selectattr('value') | list }}"
  changed_when: false
