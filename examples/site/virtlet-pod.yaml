# The VM of virtlet.yaml as it looks once it runs: Multus has added the network status, and the kubelet the status.
apiVersion: v1
kind: Pod
metadata:
  name: ubuntu-vm
  annotations:
    kubernetes.io/target-runtime: virtlet.cloud
    k8s.v1.cni.cncf.io/network-status: >-
      [{"name": "vm-network", "interface": "eth0", "mac": "02:00:00:00:08:01", "ips": ["198.51.100.81"], "default": true}]
spec:
  containers:
    - {name: vm, image: virtlet.cloud/ubuntu/18.04}
status:
  phase: Running
  podIP: 198.51.100.81
