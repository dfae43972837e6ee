# A resource as the Go operator took it. With no `installer`, KUD installs it: Kubernetes 1.20, from an image that you
# must build yourself, on hosts no newer than Ubuntu 20.04. docs/kud.md says how.
apiVersion: bpa.akraino.org/v1alpha1
kind: Provisioning
metadata:
  name: edge-11
spec:
  masters:
    - master-1: {mac-address: "02:00:00:00:11:01"}
  workers:
    - worker-1: {mac-address: "02:00:00:00:11:02"}
  PodSubnet: 172.21.64.0/18
  KUDPlugins: [onap4k8s]
