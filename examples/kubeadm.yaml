# Three control planes that also run workloads, installed by the kubeadm installer through a user with sudo.
apiVersion: bpa.akraino.org/v1alpha1
kind: Provisioning
metadata:
  name: edge-9
spec:
  installer: kubeadm
  kubernetesVersion: 1.34.3
  masters:
    - node-1: {mac-address: "02:00:00:00:09:01"}
    - node-2: {mac-address: "02:00:00:00:09:02"}
    - node-3: {mac-address: "02:00:00:00:09:03"}
  PodSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/12
  ssh: {secretName: ssh-key-secret, user: admin, port: 22}
