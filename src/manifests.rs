//! What installs the operator. `deploy/` is this, printed.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{Provisioning, Software, keys},
    plan::cloud_provider,
    sources::objects::SOURCES,
};

pub const NAMESPACE: &str = "bpa-system";
pub const CONTAINER: &str = "operator";
pub const IMAGE: &str = concat!("bpa-operator:", env!("CARGO_PKG_VERSION"));
const NAME: &str = keys::OPERATOR;

pub fn crds() -> Vec<Value> {
    let cleaned = |crd| {
        let mut crd = json!(crd);
        tidy(&mut crd);
        crd
    };
    vec![cleaned(Provisioning::crd()), cleaned(Software::crd())]
}

/// Joins the lines of doc comments, which `kubectl explain` would wrap a second time, and drops empty lists.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, item| item.as_array().is_none_or(|list| !list.is_empty()));
            if let Some(Value::String(description)) = map.get_mut("description") {
                *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            map.values_mut().for_each(tidy);
        }
        Value::Array(list) => list.iter_mut().for_each(tidy),
        _ => {}
    }
}

pub fn operator() -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io";
    let cluster_wide = json!({"name": NAME, "labels": labels()});
    let namespaced = json!({"name": NAME, "namespace": NAMESPACE, "labels": labels()});
    vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": namespaced}),
        json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": cluster_wide, "rules": rules()}),
        json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": cluster_wide,
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}],
        }),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": namespaced, "spec": deployment()}),
    ]
}

fn labels() -> Value {
    json!({"app.kubernetes.io/name": NAME})
}

/// docs/security.md gives the reason for each.
fn rules() -> Vec<Value> {
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let mut rules = vec![
        rule("bpa.akraino.org", &["provisionings"], &["get", "list", "watch", "patch"]),
        rule("bpa.akraino.org", &["softwares"], &["get", "list", "watch"]),
        rule("bpa.akraino.org", &["provisionings/status", "softwares/status"], &["update"]),
        rule("batch", &["jobs"], &["get", "list", "watch", "create", "delete"]),
        rule("", &["configmaps"], &["get", "list", "watch", "create", "update", "patch", "delete"]),
        rule("", &["secrets"], &["get", "list", "watch", "create", "update", "patch", "delete"]),
        rule("", &["serviceaccounts"], &["get", "list", "watch", "create", "update", "delete"]),
        rule(
            "rbac.authorization.k8s.io",
            &["roles", "rolebindings"],
            &["get", "list", "watch", "create", "update", "delete"],
        ),
        rule("", &["pods"], &["get", "create", "delete"]),
        rule("", &["events"], &["list", "watch"]),
        rule("events.k8s.io", &["events"], &["create"]),
        rule("metal3.io", &["baremetalhosts"], &["get", "patch"]),
        rule("kubevirt.io", &["virtualmachines"], &["get", "create", "delete"]),
        rule("cdi.kubevirt.io", &["datavolumes"], &["get"]),
        rule("", &["persistentvolumeclaims"], &["get"]),
        rule("k8s.cni.cncf.io", &["network-attachment-definitions"], &["get"]),
        rule("apps", &["deployments"], &["get", "list", "watch", "create", "update", "delete"]),
        rule("", &["services"], &["list"]),
    ];
    // RBAC lets the operator grant only what it holds.
    rules.extend(cloud_provider::rules());
    let mut awaited_crds = vec![Provisioning::crd_name().to_owned(), Software::crd_name().to_owned()];
    for resource in SOURCES.iter().map(|source| (source.resource)()) {
        rules.push(rule(&resource.group, &[&resource.plural], &["list", "watch"]));
        awaited_crds.extend((!resource.group.is_empty()).then(|| format!("{}.{}", resource.plural, resource.group)));
    }
    let mut crds = rule("apiextensions.k8s.io", &["customresourcedefinitions"], &["list", "watch"]);
    crds["resourceNames"] = json!(awaited_crds);
    rules.push(crds);
    rules
}

fn deployment() -> Value {
    let probe = |path: &str, period: u8| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": period, "timeoutSeconds": 5});
    let container = json!({
        "name": CONTAINER,
        "image": IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "args": ["run"],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"name": "http", "containerPort": 8080}],
        "livenessProbe": probe("/livez", 20),
        "readinessProbe": probe("/readyz", 5),
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
    });
    json!({
        "replicas": 1,
        // Two operators at once could give one machine to two clusters.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": labels()},
        "template": {
            "metadata": {"labels": labels()},
            "spec": {
                "serviceAccountName": NAME,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65532,
                    "runAsGroup": 65532,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [container],
            },
        },
    })
}
