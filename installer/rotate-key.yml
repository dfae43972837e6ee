---
# The Job logs in with either key. templates/job/kubeadm.sh has put each, alone, in an SSH configuration of its own.
- name: Adding the new key
  hosts: all
  become: false
  any_errors_fatal: true
  tasks:
    - name: Bring bpa-node to the host
      become: true
      bpa_node: {ping: {}}

    - name: Authorize the new key
      bpa_node:
        authorize_key:
          former: "{{ lookup('env', 'BPA_FORMER_PUBLIC_KEY') }}"
          new: "{{ lookup('env', 'BPA_PUBLIC_KEY') }}"

    - name: Log in with the new key alone
      bpa_login: {key: new, is_admitted: true}

- name: Removing the former key
  hosts: all
  become: false
  tasks:
    - name: Revoke the former key
      bpa_node:
        revoke_key:
          key: "{{ lookup('env', 'BPA_FORMER_PUBLIC_KEY') }}"

    - name: See that the former key is refused
      bpa_login: {key: former, is_admitted: false}
