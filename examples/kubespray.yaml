# A control plane that is also a worker, and one more worker, installed by Kubespray with variables of your own.
apiVersion: bpa.akraino.org/v1alpha1
kind: Provisioning
metadata:
  name: edge-10
spec:
  installer: kubespray
  kubernetesVersion: 1.34.3
  masters:
    - node-1: {mac-address: "02:00:00:00:10:01"}
  workers:
    - node-1: {}
    - node-2: {mac-address: "02:00:00:00:10:02"}
  vars:
    kube_network_plugin: flannel
  # No Job starts until `bpa approve edge-10` releases the plan that status shows.
  requireApproval: Always
