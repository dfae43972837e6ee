//! Finds the variables that the kubeadm installer would refuse in its Job, or pass over in silence.

use serde_json::{Value, json};

use super::schema::VARS;
use crate::{
    crd::schema::{Mismatch, MismatchKind, Step, mismatches, path_text},
    domain::Vars,
};

/// What the installer overwrites, as JSON pointers, each with what to set instead.
const OVERWRITTEN: [(&str, &str); 6] = [
    ("/kubeadm_cluster_config/clusterName", "the label cluster"),
    ("/kubeadm_cluster_config/controlPlaneEndpoint", "spec.controlPlaneEndpoint"),
    ("/kubeadm_cluster_config/kubernetesVersion", "spec.kubernetesVersion"),
    ("/kubeadm_cluster_config/networking/podSubnet", "spec.PodSubnet"),
    ("/kubeadm_cluster_config/networking/serviceSubnet", "spec.serviceSubnet"),
    ("/kubeadm_kubelet_args/node-ip", "spec.nodeSubnet"),
];
const ROOT: [&str; 2] = ["spec", "vars"];

pub fn faults(vars: &Vars) -> Vec<String> {
    let vars = users(vars);
    let wrong = mismatches(&ROOT, &vars, &VARS).into_iter().filter(|mismatch| !is_merely_unknown(mismatch));
    let mut faults = Vec::from_iter(wrong.map(|mismatch| match &mismatch.path[..] {
        [.., Step::Key(name)] if name == "kube_network_plugin" && mismatch.kind == MismatchKind::Value => {
            format!("{mismatch}. With none, you install the pod network yourself")
        }
        _ => mismatch.to_string(),
    }));
    let entries = |table| Value::as_object(table).into_iter().flatten();
    let may_be_null = ["host_containerd_package", "host_containerd_version", "upgrade_batch"];
    for (name, value) in entries(&vars).filter(|(name, _)| VARS["properties"].get(name).is_some()) {
        // TOML has no null.
        if value.is_null() && !may_be_null.contains(&name.as_str())
            || name == "containerd_cri_options" && has_null(value)
        {
            faults.push(format!("spec.vars.{name}: a value is missing; write it, or remove its name"));
        }
    }
    for (flag, _) in entries(&vars["kubeadm_kubelet_args"]).filter(|(flag, _)| flag.starts_with('-')) {
        faults.push(format!("spec.vars.kubeadm_kubelet_args.{flag}: write `{}`", flag.trim_start_matches('-')));
    }
    faults.extend(clashes_with_config_path(&vars["containerd_cri_options"]["registry"]).map(|table| {
        format!(
            "spec.vars.containerd_cri_options.registry.{table}: containerd refuses this beside the config_path that the \
             installer sets; remove it, and use spec.registries"
        )
    }));
    faults
}

pub fn warnings(vars: &Vars) -> Vec<String> {
    let vars = users(vars);
    let unknown =
        mismatches(&ROOT, &vars, &VARS).into_iter().filter(is_merely_unknown).map(|Mismatch { path, .. }| {
            match path.len() - ROOT.len() {
                1 => format!("{} has no effect, as the kubeadm installer has no such variable", path_text(&path)),
                _ => format!("{} is not a field that this operator knows, and may be ignored", path_text(&path)),
            }
        });
    let overwritten = OVERWRITTEN.iter().filter(|(pointer, _)| vars.pointer(pointer).is_some());
    let overwritten = overwritten
        .map(|(pointer, field)| format!("spec.vars{} has no effect; set {field}", pointer.replace('/', ".")));
    unknown.chain(overwritten).collect()
}

/// Without those that fields of the spec set.
fn users(vars: &Vars) -> Value {
    json!(Vars::from_iter(vars.clone().into_iter().filter(|(name, _)| !name.starts_with("bpa_"))))
}

/// A name that is near none that we know may be newer than this operator.
fn is_merely_unknown(mismatch: &Mismatch) -> bool {
    matches!(mismatch.kind, MismatchKind::UnknownField(_)) && mismatch.meant_field().is_none()
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_null),
        Value::Object(fields) => fields.values().any(has_null),
        _ => value.is_null(),
    }
}

fn clashes_with_config_path(registry: &Value) -> Option<&'static str> {
    let entries = |name: &str| registry[name].as_object().into_iter().flatten();
    match registry["config_path"] == "" {
        false if entries("mirrors").next().is_some() => Some("mirrors"),
        false if entries("configs").any(|(_, config)| config.get("tls").is_some()) => Some("configs"),
        _ => None,
    }
}
