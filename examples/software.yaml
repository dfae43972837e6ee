# Packages for the nodes of the cluster in kubeadm.yaml, by role. They are installed once that cluster is Ready.
apiVersion: bpa.akraino.org/v1alpha1
kind: Software
metadata:
  name: edge-9-tools
  labels:
    cluster: edge-9
spec:
  masterSoftware:
    - curl
    - jq: {version: "1.6"}
  workerSoftware:
    - curl
