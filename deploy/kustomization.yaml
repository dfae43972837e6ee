apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The base has a folder of its own, since kustomize refuses an overlay inside the base that it names.
resources:
  - base
