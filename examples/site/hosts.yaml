# What Metal3 would report for two machines of bare-metal.yaml. The other machines are known by their leases only.
---
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata:
  name: rack7-1
spec:
  online: true
  externallyProvisioned: true
  bootMACAddress: "02:00:00:00:07:01"
---
apiVersion: metal3.io/v1alpha1
kind: HardwareData
metadata:
  name: rack7-1
spec:
  hardware:
    nics:
      - {name: eno1, mac: "02:00:00:00:07:01", ip: 192.0.2.71}
---
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata:
  name: rack7-2
spec:
  online: true
  externallyProvisioned: true
  bootMACAddress: "02:00:00:00:07:02"
---
apiVersion: metal3.io/v1alpha1
kind: HardwareData
metadata:
  name: rack7-2
spec:
  hardware:
    nics:
      - {name: eno1, mac: "02:00:00:00:07:02", ip: 192.0.2.72}
