//! The Kubernetes objects that are made for a cluster.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{
        batch::v1::Job,
        core::v1::{ConfigMap, Secret, ServiceAccount},
        rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Deletion, context::Context};
use crate::{
    crd::{ClusterBackup, ClusterBackupSpec, Provisioning, keys},
    domain::{
        KUBECONFIG_KEY, Kubeconfig, Topology, address_map_name, inventory_name, kubeconfig_name, record_name,
        reporter_name,
    },
    store::{ActiveRun, RECORD_KEY, Record},
};

/// Cluster API's convention for a kubeconfig Secret, which Flux and others read.
const KUBECONFIG_TYPE: &str = "cluster.x-k8s.io/secret";
const KUBECONFIG_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// An object to write: a replacement if it has a resourceVersion, and otherwise a new one.
#[derive(Clone, Debug)]
pub struct Object {
    pub resource: ApiResource,
    pub body: DynamicObject,
}

impl Object {
    pub(super) fn with(mut self, field: &str, value: Value) -> Self {
        self.body.data[field] = value;
        self
    }

    /// Makes the record a second owner of an object that the Provisioning owns.
    ///
    /// The garbage collector takes an object only once all its owners are gone. Deleting the CRD deletes every
    /// Provisioning and keeps the records, so this is what lets a running installer survive that.
    pub(crate) fn kept_by(mut self, record: Option<&ObjectMeta>) -> Self {
        let reference =
            record.and_then(|record| Some(reference_to::<ConfigMap>(record.name.clone()?, record.uid.clone()?)));
        if let Some((owners, reference)) = self.body.metadata.owner_references.as_mut().zip(reference)
            && !owners.contains(&reference)
        {
            owners.push(reference);
        }
        self
    }
}

fn reference_to<K: Resource<DynamicType = ()>>(name: String, uid: String) -> OwnerReference {
    OwnerReference {
        api_version: K::api_version(&()).into(),
        kind: K::kind(&()).into(),
        name,
        uid,
        ..OwnerReference::default()
    }
}

/// The content of `<cluster>-configmap`.
pub fn address_map(topology: &Topology) -> BTreeMap<String, String> {
    let entries = topology.members.iter().filter(|member| member.has_joined()).flat_map(|member| {
        let key = |role: &&str| format!("{}_{}", role.to_uppercase(), member.name);
        member.roles.names().iter().map(move |role| (key(role), member.address.to_string()))
    });
    entries.collect()
}

/// A ServiceAccount whose token reaches only the containers that mount it themselves.
pub(super) fn account() -> ServiceAccount {
    ServiceAccount { automount_service_account_token: Some(false), ..ServiceAccount::default() }
}

/// Gives the Role of this name to the ServiceAccount of this name.
pub(super) fn role_binding(namespace: &str, name: &str) -> RoleBinding {
    let subject = Subject {
        kind: "ServiceAccount".into(),
        name: name.into(),
        namespace: Some(namespace.into()),
        api_group: None,
    };
    RoleBinding {
        role_ref: RoleRef { api_group: Role::group(&()).into(), kind: Role::kind(&()).into(), name: name.into() },
        subjects: Some(vec![subject]),
        ..RoleBinding::default()
    }
}

fn config_map(data: BTreeMap<String, String>) -> ConfigMap {
    ConfigMap { data: Some(data), ..ConfigMap::default() }
}

pub struct ObjectBuilder<'a> {
    provisioning: &'a DynamicObject,
    record: Option<&'a ObjectMeta>,
    cluster: String,
}

impl<'a> ObjectBuilder<'a> {
    pub(super) fn new(cx: &Context<'a>, cluster: &str) -> Self {
        Self { provisioning: &cx.snapshot.provisioning, record: cx.snapshot.record.metadata(), cluster: cluster.into() }
    }

    pub fn record(&self, record: &Record, existing: Option<&ObjectMeta>) -> Object {
        let content = config_map([(RECORD_KEY.into(), record.encode())].into());
        let mut object = self.unowned(&record_name(&self.provisioning.name_any()), existing, content);
        object.body.labels_mut().insert(keys::RECORD.into(), "true".into());
        // Nothing else says which machines are ours to destroy, so it must outlast the deletion of its namespace.
        let has_made_machines = record.made_machines().next().is_some();
        if has_made_machines && object.body.finalizers().is_empty() && object.body.metadata.deletion_timestamp.is_none()
        {
            object.body.finalizers_mut().push(keys::FINALIZER.into());
        }
        object
    }

    pub fn inventory(&self, files: &BTreeMap<String, String>, existing: Option<&ObjectMeta>) -> Object {
        self.dependent(&inventory_name(&self.cluster), existing, config_map(files.clone()))
    }

    pub fn address_map(&self, addresses: &BTreeMap<String, String>, existing: Option<&ObjectMeta>) -> Object {
        self.unowned(&address_map_name(&self.cluster), existing, config_map(addresses.clone()))
    }

    /// It exists before there is a kubeconfig, because RBAC can limit an update to one name, but not a creation.
    pub fn kubeconfig(&self, kubeconfig: Option<&Kubeconfig>, existing: Option<&ObjectMeta>) -> Object {
        let data = kubeconfig
            .map(|kubeconfig| [(KUBECONFIG_KEY.into(), ByteString(kubeconfig.to_yaml(&self.cluster).into()))].into());
        let secret = Secret { type_: Some(KUBECONFIG_TYPE.into()), data, ..Secret::default() };
        let mut object = self.unowned(&kubeconfig_name(&self.cluster), existing, secret);
        object.body.labels_mut().insert(KUBECONFIG_LABEL.into(), self.cluster.clone());
        object
    }

    /// It outlives the Provisioning.
    pub fn backup(&self, name: &str) -> Object {
        self.unowned(
            name,
            None,
            ClusterBackup::new(name, ClusterBackupSpec { provisioning: self.provisioning.name_any() }),
        )
    }

    /// An account that can patch the kubeconfig Secret, and do nothing else.
    pub fn reporter_access(&self) -> [Object; 3] {
        let name = reporter_name(&self.cluster);
        let rule = PolicyRule {
            api_groups: Some(vec![String::new()]),
            resources: Some(vec!["secrets".into()]),
            resource_names: Some(vec![kubeconfig_name(&self.cluster)]),
            verbs: vec!["patch".into()],
            non_resource_urls: None,
        };
        [
            self.dependent(&name, None, Role { rules: Some(vec![rule]), ..Role::default() }),
            self.dependent(&name, None, account()),
            self.dependent(&name, None, role_binding(&self.provisioning.namespace().unwrap_or_default(), &name)),
        ]
    }

    /// `spec` is JSON, since a template may use fields that are newer than our types. Its pod must have `metadata`.
    pub fn job(&self, name: &str, mut spec: Value) -> Object {
        let owner = self.provisioning.name_any();
        for (field, key, value) in [
            ("labels", keys::CLUSTER, self.cluster.as_str()),
            ("labels", keys::MANAGED_BY, keys::OPERATOR),
            ("annotations", keys::OWNER, &owner),
        ] {
            let pod = &mut spec["template"]["metadata"];
            if !pod[field].is_object() {
                pod[field] = json!({});
            }
            pod[field][key] = value.into();
        }
        self.dependent(name, None, Job::default()).with("spec", spec)
    }

    pub(super) fn job_for(&self, active: &ActiveRun, spec: Value) -> Object {
        let mut job = self.job(&active.run.job.name, spec);
        job.body.labels_mut().insert(keys::OPERATION.into(), active.operation.traits().name.into());
        job.body.annotations_mut().extend(active.request.clone().map(|request| (keys::REQUEST.into(), request)));
        job
    }

    /// Everything but the Jobs and the record.
    pub fn all(&self, is_address_map_adopted: bool) -> Vec<Deletion> {
        let deletion = |resource, name| Deletion { resource, name, even_if_unowned: false };
        let address_map = deletion(ApiResource::erase::<ConfigMap>(&()), address_map_name(&self.cluster));
        let mut all = vec![
            Deletion { even_if_unowned: is_address_map_adopted, ..address_map },
            deletion(ApiResource::erase::<ConfigMap>(&()), inventory_name(&self.cluster)),
            deletion(ApiResource::erase::<Secret>(&()), kubeconfig_name(&self.cluster)),
        ];
        all.extend(self.reporter_access().into_iter().map(|object| deletion(object.resource, object.body.name_any())));
        all
    }

    /// With no owner reference: after a restore it would be stale, and the garbage collector would take the object.
    fn unowned<K: Resource<DynamicType = ()> + Serialize>(
        &self,
        name: &str,
        existing: Option<&ObjectMeta>,
        content: K,
    ) -> Object {
        let resource = ApiResource::erase::<K>(&());
        let mut content = json!(content);
        content
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|field, _| !["apiVersion", "kind", "metadata"].contains(&&**field)));
        let mut body = DynamicObject::new(name, &resource).data(content);
        if let Some(existing) = existing {
            body.metadata = existing.clone();
        }
        body.metadata.namespace = self.provisioning.namespace();
        body.labels_mut().insert(keys::CLUSTER.into(), self.cluster.clone());
        body.labels_mut().insert(keys::MANAGED_BY.into(), keys::OPERATOR.into());
        body.annotations_mut().insert(keys::OWNER.into(), self.provisioning.name_any());
        Object { resource, body }
    }

    /// Owned by the Provisioning, for what can be made again. During a deletion it has no owner, or the garbage
    /// collector would take it before a reset could use it.
    pub(super) fn dependent<K: Resource<DynamicType = ()> + Serialize>(
        &self,
        name: &str,
        existing: Option<&ObjectMeta>,
        content: K,
    ) -> Object {
        let mut object = self.unowned(name, existing, content);
        let uid = self.provisioning.uid().filter(|_| self.provisioning.metadata.deletion_timestamp.is_none());
        let owner = uid.map(|uid| reference_to::<Provisioning>(self.provisioning.name_any(), uid));
        object.body.metadata.owner_references =
            owner.map(|owner| vec![OwnerReference { controller: Some(true), ..owner }]);
        object.kept_by(self.record)
    }
}
