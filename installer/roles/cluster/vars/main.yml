---
# The agents use their kubelet's certificate, which by default shows only the kubelet's own Node.
cluster_agent_rights:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: bpa:agent
    rules:
      - apiGroups: [""]
        resources: [nodes]
        verbs: [list, watch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: bpa:agent
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: bpa:agent
    subjects:
      - apiGroup: rbac.authorization.k8s.io
        kind: Group
        name: system:nodes
