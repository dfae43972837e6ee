---
- name: Configure containerd
  bpa_files:
    service: containerd
    files: >-
      {{ containerd_drop_in
         + ([] if preflight_seen.host.containerd else containerd_config)
         + (containerd_mirror if bpa_image_mirror else []) }}
