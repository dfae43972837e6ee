# Minimal stand-ins for Metal3's CRDs, for the demo and the tests. A real site gets them from the baremetal-operator.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: baremetalhosts.metal3.io
spec:
  group: metal3.io
  scope: Namespaced
  names: {kind: BareMetalHost, plural: baremetalhosts, singular: baremetalhost, shortNames: [bmh]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.provisioning.state}
        - {name: Consumer, type: string, jsonPath: .spec.consumerRef.name}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [online]
              properties: {online: {type: boolean}}
              x-kubernetes-preserve-unknown-fields: true
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hardwaredata.metal3.io
spec:
  group: metal3.io
  scope: Namespaced
  names: {kind: HardwareData, plural: hardwaredata, singular: hardwaredata, shortNames: [hd]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
