# A one-node cluster on a Virtlet VM. With no workers, the masters are the workers too.
# The VM's pod must run in this namespace, or in one that the operator is given with --vm-namespace.
apiVersion: bpa.akraino.org/v1alpha1
kind: Provisioning
metadata:
  name: vm-cluster
  labels:
    cluster-type: virtlet-vm
spec:
  installer: kubeadm
  masters:
    - master-1: {mac-address: "02:00:00:00:08:01"}
  PodSubnet: 172.21.128.0/18
