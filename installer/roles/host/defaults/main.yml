---
# The UDP port of the default pod network's tunnels.
host_vxlan_port: 4789
# Where RHEL-family hosts get containerd.io. Empty: their own repositories have it.
host_containerd_rpm_repository: https://download.docker.com/linux/centos
host_containerd_package: "{{ 'containerd.io' if preflight_seen.host.family == 'redhat' else 'containerd' }}"
