---
containerd_cri:
  sandbox_image: "{{ kubeadm_cluster_config.imageRepository | default('registry.k8s.io') }}/{{ host_release.pause }}"
  registry:
    config_path: /etc/containerd/certs.d
  cni:
    bin_dir: /opt/cni/bin
  containerd:
    runtimes:
      runc:
        runtime_type: io.containerd.runc.v2
        options:
          SystemdCgroup: true
containerd_settings:
  version: 2
  plugins:
    io.containerd.grpc.v1.cri: "{{ containerd_cri | combine(containerd_cri_options, recursive=true) }}"

# The first line is how bpa_inspect tells this file from one that the host's owner wrote.
containerd_config:
  - path: /etc/containerd/config.toml
    content: |
      # Written by bpa-operator. Delete this line to keep your own changes.
      {{ containerd_settings | bpa_toml_tables }}
containerd_mirror:
  - path: /etc/containerd/certs.d/registry.k8s.io/hosts.toml
    content: "{{ bpa_image_mirror | bpa_registry_hosts }}"
    private: true
containerd_drop_in:
  - path: /etc/systemd/system/containerd.service.d/50-bpa.conf
    content: "{{ lookup('ansible.builtin.template', 'drop-in.conf.j2') }}"
    private: true
