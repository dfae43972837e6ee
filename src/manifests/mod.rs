//! What installs the operator. `deploy/` is this, printed.

mod reference;

use kube::CustomResourceExt;
pub use reference::reference;
use serde_json::{Value, json};

use crate::{
    crd::{Provisioning, Software, keys},
    planner::cloud_provider,
    sources::objects::SOURCES,
};

pub const NAMESPACE: &str = "bpa-system";
pub const CONTAINER: &str = "operator";
pub const IMAGE: &str = concat!("bpa-operator:", env!("CARGO_PKG_VERSION"));
const NAME: &str = keys::OPERATOR;
const NAME_LABEL: &str = "app.kubernetes.io/name";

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
        // Bounds arrive as floats, and other tools print them back as integers.
        Value::Number(bound) => {
            *value =
                bound.as_f64().filter(|bound| bound.fract() == 0.0).map_or(json!(bound), |whole| json!(whole as i64))
        }
        _ => {}
    }
}

/// How an installation differs from `deploy/`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub image: Option<String>,
    pub pull_secrets: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
}

pub fn operator(options: &Options) -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io";
    let cluster_wide = json!({"name": NAME, "labels": labels()});
    let namespaced = json!({"name": NAME, "namespace": NAMESPACE, "labels": labels()});
    let grant = |kind: &str, metadata: &Value, rules: Vec<Value>| {
        [
            json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": metadata, "rules": rules}),
            json!({
                "apiVersion": format!("{rbac}/v1"),
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": rbac, "kind": kind, "name": NAME},
                "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}],
            }),
        ]
    };
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": namespaced}),
    ];
    objects.extend(grant("ClusterRole", &cluster_wide, rules()));
    objects.extend(grant("Role", &namespaced, election_rules()));
    objects.push(
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": namespaced, "spec": deployment(options)}),
    );
    objects
}

pub fn pod_selector() -> String {
    format!("{NAME_LABEL}={NAME}")
}

fn labels() -> Value {
    json!({NAME_LABEL: NAME})
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// In the operator's own namespace.
pub fn election_rules() -> Vec<Value> {
    vec![rule("coordination.k8s.io", &["leases"], &["get", "list", "watch", "create", "update", "patch"])]
}

/// docs/security.md gives the reason for each.
pub fn rules() -> Vec<Value> {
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
        rule("", &["nodes"], &["list", "watch"]),
        rule("networking.k8s.io", &["servicecidrs"], &["list", "watch"]),
    ];
    // RBAC lets the operator grant only what it holds.
    rules.extend(cloud_provider::rules());
    let mut awaited_crds = vec![Provisioning::crd_name().to_owned(), Software::crd_name().to_owned()];
    for resource in SOURCES.iter().map(|source| (source.resource)()) {
        rules.push(rule(&resource.group, &[&resource.plural], &["list", "watch"]));
        awaited_crds.extend((!resource.group.is_empty()).then(|| format!("{}.{}", resource.plural, resource.group)));
    }
    // Where it is not built in yet, watching for its CRD spares us from polling.
    awaited_crds.push("servicecidrs.networking.k8s.io".into());
    let mut crds = rule("apiextensions.k8s.io", &["customresourcedefinitions"], &["get", "list", "watch"]);
    crds["resourceNames"] = json!(awaited_crds);
    rules.push(crds);
    rules
}

fn deployment(Options { image, pull_secrets, environment }: &Options) -> Value {
    let mut env = vec![json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})];
    // Kubernetes would expand `$(NAME)`.
    env.extend(environment.iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")})));
    let probe = |path: &str, period: u8| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": period, "timeoutSeconds": 5});
    let container = json!({
        "name": CONTAINER,
        "image": image.as_deref().unwrap_or(IMAGE),
        "imagePullPolicy": "IfNotPresent",
        "args": ["run"],
        "env": env,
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
    let apart = json!({"labelSelector": {"matchLabels": labels()}, "topologyKey": "kubernetes.io/hostname"});
    let mut spec = json!({
        "replicas": 2,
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
                "affinity": {"podAntiAffinity": {
                    "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}],
                }},
                "containers": [container],
            },
        },
    });
    if !pull_secrets.is_empty() {
        spec["template"]["spec"]["imagePullSecrets"] = pull_secrets.iter().map(|name| json!({"name": name})).collect();
    }
    spec
}
