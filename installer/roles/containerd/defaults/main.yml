---
# Merged into the CRI plugin's table of config.toml (version 2).
containerd_cri_options: {}
