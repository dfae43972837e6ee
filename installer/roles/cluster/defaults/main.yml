---
# Seconds to wait for nodes to be Ready, and for one node's pods to leave.
cluster_ready_timeout: 300
cluster_drain_timeout: 300
