# One master and two workers on bare metal, installed with kubeadm. Addresses come from BareMetalHosts and DHCP leases.
# It needs a key that root on the hosts accepts:
#   kubectl create secret generic ssh-key-secret --from-file=id_rsa --from-file=id_rsa.pub
apiVersion: bpa.akraino.org/v1alpha1
kind: Provisioning
metadata:
  name: edge-7
spec:
  installer: kubeadm
  masters:
    - master-1: {mac-address: "02:00:00:00:07:01"}
  workers:
    - worker-1: {mac-address: "02:00:00:00:07:02"}
    - worker-2: {mac-address: "02:00:00:00:07:03"}
  PodSubnet: 172.21.64.0/18
