//! The objects that we create in a new cluster.

use serde_json::{Value, json};

pub const AGENT_ROLE: &str = "bpa:agent";
pub const TOKEN_LABEL: &str = "bpa.akraino.org/join-token";
pub const PROBE_LABEL: &str = "bpa.akraino.org/network-probe";

/// The agents use their kubelet's certificate, which by default shows only the kubelet's own Node.
pub fn agent_role() -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": AGENT_ROLE},
        "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}],
    })
}

pub fn agent_role_binding() -> Value {
    let group = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": AGENT_ROLE},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": AGENT_ROLE},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:nodes"}],
    })
}

pub fn join_token(id: &str, secret: &str, expiration: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": format!("bootstrap-token-{id}"), "labels": {TOKEN_LABEL: "true"}},
        "stringData": {
            "token-id": id, "token-secret": secret, "expiration": expiration,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    })
}

/// A pod that needs nothing but the pod network, and an image that every node has.
pub fn network_probe(node: &str, pause_image: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"generateName": "bpa-network-probe-", "labels": {PROBE_LABEL: "true"}},
        "spec": {
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 0,
            "containers": [{
                "name": "pause", "image": pause_image,
                "securityContext": {
                    "runAsNonRoot": true, "runAsUser": 65535, "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
                },
            }],
        },
    })
}
