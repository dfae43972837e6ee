//! `spec.cloudProvider`: KubeVirt's cloud controller manager, which runs here, beside the cluster's VMs.
//!
//! It needs the kubeconfig that the install publishes, and Nodes take no workloads until it runs. So it starts as soon
//! as that kubeconfig exists, no run waits for it, and only `Ready` does.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service, ServiceAccount},
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::{Value, json};

use super::{
    Decision, Deletion, Planner, Stage,
    objects::{Object, role_binding},
};
use crate::{
    crd::{DeletionPolicy, Reason, is_kind, items, keys},
    domain::*,
    installers::installer,
    templates,
    text::clip,
};

/// The label, and its value, on the objects that run the cloud provider.
pub const APP_LABEL: &str = "app.kubernetes.io/name";
pub const APP: &str = "kubevirt-cloud-controller-manager";
/// Label on the Services that it makes for the cluster's load balancers: the cluster's name.
pub const BALANCER_LABEL: &str = "bpa.akraino.org/load-balancer-of";
/// Annotation on the Deployment: the hash of the spec that we wrote, and the generation that this gave it.
const WRITTEN: &str = "bpa.akraino.org/written";

/// What the management cluster has of a cluster's cloud provider.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// The objects of [`kinds`] that bear its name, whoever made them.
    pub objects: Vec<DynamicObject>,
    /// The names of its Services. They are looked for only during a deletion.
    pub balancers: Vec<String>,
}

/// In the order that they are written, as a binding is refused while its Role does not exist.
pub fn kinds() -> [ApiResource; 5] {
    [
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<Role>(&()),
        ApiResource::erase::<RoleBinding>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Deployment>(&()),
    ]
}

/// Every call that it makes here, given that each Node names its VMI.
pub fn rules() -> Vec<Value> {
    vec![
        json!({"apiGroups": ["kubevirt.io"], "resources": ["virtualmachineinstances"], "verbs": ["get"]}),
        json!({"apiGroups": [""], "resources": ["services"], "verbs": ["get", "create", "update", "delete"]}),
    ]
}

/// Refuses what the spec alone rules out, before any machine is made for it.
pub(super) fn check_spec(spec: &ClusterSpec) -> Stage {
    let kind = spec.settings.installer;
    let stranger =
        spec.pools.iter().find(|pool| pool.count > 0 && !matches!(pool.recipe, MachineTemplate::KubeVirt(_)));
    match (spec.settings.cloud_provider, stranger) {
        (Some(_), _) if !installer(kind).can_use_cloud_provider() => Err(unsupported(format!(
            "the {kind} installer cannot set kubelets to an external cloud provider; use installer: kubeadm"
        ))),
        (Some(_), Some(pool)) => {
            Err(unsupported(format!("every node must be a KubeVirt VM; make {} a kubevirt pool", pool.name)))
        }
        _ => Ok(()),
    }
}

fn unsupported(cause: String) -> Decision {
    Reason::Unsupported.because(format!("spec.cloudProvider: {cause}, or remove the field"))
}

impl Planner<'_> {
    /// A Node that the cloud provider cannot match with a VMI and its address would stay tainted for good.
    pub(super) fn require_instances(&self, spec: &ClusterSpec, goal: &Topology) -> Stage {
        for member in goal.members.iter().filter(|_| goal.settings.cloud_provider.is_some()) {
            let Member { name, source, .. } = member;
            let is_vmi = |piece: &Evidence| piece.origin.kind == OriginKind::VirtualMachineInstance;
            let is_vm = spec.pools.iter().any(|pool| pool.owns_name(name))
                || self.resolutions[&member.mac].evidence.iter().any(is_vmi);
            return Err(match member.vm.as_ref().filter(|_| *source == Source::KubeVirt) {
                Some(vmi) if vmi.namespace != self.key.namespace => {
                    unsupported(format!("node {name} is the VMI {vmi} of another namespace; use a VM of this one"))
                }
                Some(vmi) if vmi.name.contains('.') || vmi.name.len() > 63 => unsupported(format!(
                    "node {name} is the VMI {vmi}; use a VM whose name has no dot and at most 63 characters"
                )),
                Some(_) => continue,
                None if is_vm => Reason::WaitingForHosts.because(format!(
                    "node {name}: the cloud provider needs its VMI to report the address, and only the source {source} \
                     does; wait for the VM to start, and run qemu-guest-agent in it if its network assigns no address"
                )),
                None => unsupported(format!(
                    "node {name} is not a KubeVirt VM, as its address comes from the source {source}; replace it"
                )),
            });
        }
        Ok(())
    }

    /// Plans the cloud provider's writes, and holds back `Installed` until it runs.
    pub(super) fn tend_cloud_provider(&mut self, decision: Decision) -> Decision {
        if self.record.layout.settings.cloud_provider.is_none() {
            self.remove_cloud_provider();
            return decision;
        }
        if self.is_deleting() {
            return decision;
        }
        match self.run_cloud_provider() {
            Err(obstacle) if decision.reason == Reason::Installed => obstacle,
            _ => decision,
        }
    }

    fn remove_cloud_provider(&mut self) {
        let Found { objects, balancers } = &self.observed.cloud_provider;
        for resource in kinds() {
            let names = objects.iter().filter(|object| is_kind(object, &resource)).map(ResourceExt::name_any);
            let deletions = names.map(|name| Deletion { resource: resource.clone(), name, even_if_unowned: false });
            self.writes.delete_objects.extend(deletions);
        }
        // An orphaned cluster goes on serving through them.
        if self.deletion_policy() != DeletionPolicy::Orphan {
            let resource = ApiResource::erase::<Service>(&());
            let deletion = |name| Deletion { resource: resource.clone(), name, even_if_unowned: true };
            self.writes.delete_objects.extend(balancers.iter().cloned().map(deletion));
        }
    }

    /// Succeeds when it is running.
    fn run_cloud_provider(&mut self) -> Stage {
        let (observed, cluster) = (self.observed, self.cluster());
        let name = cloud_provider_name(&cluster);
        let Some(Ok(kubeconfig)) = self.kubeconfig() else {
            return Err(Reason::WaitingForCloudProvider.because(format!(
                "the cloud provider needs the kubeconfig in Secret {}; see the condition KubeconfigAvailable",
                kubeconfig_name(&cluster)
            )));
        };
        let found = kinds().map(|kind| observed.cloud_provider.objects.iter().find(|object| is_kind(object, &kind)));
        for (kind, object) in kinds().iter().zip(found) {
            if object.is_some_and(|object| !observed.owns(&object.metadata)) {
                return Err(self.name_taken(&kind.kind, &name));
            }
        }
        let [account, role, binding, config, deployment] = found;
        let spec = self.deployment_spec(&cluster, &kubeconfig)?;
        if !self.is_suspended() {
            let objects = self.objects();
            let metadata = |object: Option<&DynamicObject>| object.map(|object| object.metadata.clone());
            let namespace = &self.key.namespace;
            let settings = json!({"data": {"cloud-config": cloud_config(namespace, &cluster)}});
            let no_token = json!({"automountServiceAccountToken": false});
            let mut wanted = [
                objects.dependent::<ServiceAccount>(&name, metadata(account).as_ref(), no_token),
                objects.dependent::<Role>(&name, metadata(role).as_ref(), json!({"rules": rules()})),
                objects.dependent::<RoleBinding>(&name, metadata(binding).as_ref(), role_binding(namespace, &name)),
                objects.dependent::<ConfigMap>(&name, metadata(config).as_ref(), settings),
                objects.dependent::<Deployment>(&name, metadata(deployment).as_ref(), json!({"spec": spec})),
            ];
            for object in &mut wanted {
                object.body.labels_mut().insert(APP_LABEL.into(), APP.into());
            }
            self.writes
                .cloud_provider
                .extend(wanted.into_iter().zip(found).filter_map(|(wanted, found)| repair(wanted, found)));
        }
        require_available(&name, deployment)
    }

    fn deployment_spec(&self, cluster: &str, kubeconfig: &Kubeconfig) -> Stage<Value> {
        let settings = self.input.settings;
        let values = json!({
            "name": cloud_provider_name(cluster),
            "app": APP,
            "cluster": cluster,
            "clusterNameFlag": format!("--cluster-name={cluster}"),
            "image": settings.kccm_image,
            "imagePullSecrets": Vec::from_iter(settings.image_pull_secrets.iter().map(|name| json!({"name": name}))),
            "kubeconfig": {"secret": kubeconfig_name(cluster), "hash": short_hash(&kubeconfig.to_yaml(cluster))},
        });
        let rendered = self.input.templates.render_yaml(templates::CLOUD_PROVIDER, &values);
        rendered
            .map(|deployment| deployment["spec"].clone())
            .map_err(|cause| Reason::Unsupported.because(format!("{cause}; mend the operator's --templates")))
    }
}

fn cloud_config(namespace: &str, cluster: &str) -> String {
    let config = json!({
        "namespace": namespace,
        // Zones would need the right to read this cluster's Nodes.
        "instancesV2": {"enabled": true, "zoneAndRegionEnabled": false},
        "infraLabels": {keys::CLUSTER: cluster, BALANCER_LABEL: cluster},
    });
    format!("{config:#}\n")
}

/// The write, if any, that makes `found` what is wanted.
fn repair(mut wanted: Object, found: Option<&DynamicObject>) -> Option<Object> {
    let body = &mut wanted.body;
    // The server fills in a Deployment's spec, so it cannot be compared. But every edit raises its generation.
    let spec = body.data.get("spec").map(short_hash);
    let stamp = |generation: i64| spec.as_ref().map(|spec| format!("{spec}/{generation}"));
    let generation = found.and_then(|found| found.metadata.generation).unwrap_or(0);
    let is_intact = found.is_some_and(|found| {
        let mut fields = body.data.as_object().into_iter().flatten();
        let has_content = match stamp(generation) {
            Some(stamp) => found.annotations().get(WRITTEN) == Some(&stamp),
            None => fields.all(|(field, value)| found.data[field] == *value),
        };
        has_content && found.labels() == body.labels() && found.owner_references() == body.owner_references()
    });
    if is_intact || found.is_some_and(|found| found.metadata.deletion_timestamp.is_some()) {
        return None;
    }
    body.annotations_mut().extend(stamp(generation + 1).map(|stamp| (WRITTEN.into(), stamp)));
    Some(wanted)
}

fn require_available(name: &str, deployment: Option<&DynamicObject>) -> Stage {
    let status = deployment.map_or(&Value::Null, |deployment| &deployment.data["status"]);
    if status["availableReplicas"].as_i64().is_some_and(|pods| pods > 0) {
        return Ok(());
    }
    let refusal = items(&status["conditions"]).iter().find(|condition| condition["type"] == "ReplicaFailure");
    let next = refusal.and_then(|condition| condition["message"].as_str()).map_or_else(
        || format!("if that lasts, see `kubectl logs deployment/{name}` and its pod's Events"),
        |cause| clip(cause, 500),
    );
    Err(Reason::WaitingForCloudProvider.because(format!(
        "the cluster is installed, but its new Nodes take no workloads until Deployment {name} has a ready pod; {next}"
    )))
}
