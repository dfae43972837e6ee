# This folder is a Helm chart as well as a kustomize base. Both install the files in base/.
apiVersion: v2
name: bpa-operator
description: Installs Kubernetes clusters on machines known by MAC address
version: 0.1.0
appVersion: 0.1.0
annotations:
  artifacthub.io/license: Apache-2.0
