apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Printed by `bpa manifests`. Run `make manifests` in place of editing them.
resources:
  - crds.yaml
  - operator.yaml
