//! The Kubernetes objects that are made for a cluster.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ConfigMap, Secret, ServiceAccount},
        rbac::v1::{Role, RoleBinding},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::{Value, json};

use super::{Deletion, Planner};
use crate::{
    crd::{Provisioning, keys},
    domain::*,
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

/// The content of `<cluster>-configmap`.
pub fn address_map(layout: &Topology) -> BTreeMap<String, String> {
    let entries = layout.members.iter().filter(|member| member.has_joined()).flat_map(|member| {
        let key = |role: &&str| format!("{}_{}", role.to_uppercase(), member.name);
        member.roles.names().iter().map(move |role| (key(role), member.address.to_string()))
    });
    entries.collect()
}

/// The content of a RoleBinding that gives the Role of this name to the ServiceAccount of this name.
pub(super) fn role_binding(namespace: &str, name: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    })
}

pub struct Objects<'a> {
    provisioning: &'a DynamicObject,
    cluster: String,
}

impl<'a> Planner<'a> {
    pub(super) fn objects(&self) -> Objects<'a> {
        Objects { provisioning: &self.observed.provisioning, cluster: self.cluster() }
    }
}

impl Objects<'_> {
    pub fn record(&self, record: &Record, existing: Option<&ObjectMeta>) -> Object {
        let name = record_name(&self.provisioning.name_any());
        let mut object = self.lasting::<ConfigMap>(&name, existing, json!({"data": {RECORD_KEY: record.encode()}}));
        object.body.labels_mut().insert(keys::RECORD.into(), "true".into());
        // Nothing else says which machines are ours to destroy, so it must outlast the deletion of its namespace.
        let has_made_machines = record.pool_machines.iter().any(|machine| machine.place.is_ours_to_make());
        if has_made_machines && object.body.finalizers().is_empty() && object.body.metadata.deletion_timestamp.is_none()
        {
            object.body.finalizers_mut().push(keys::FINALIZER.into());
        }
        object
    }

    pub fn inventory(&self, files: &BTreeMap<String, String>, existing: Option<&ObjectMeta>) -> Object {
        self.dependent::<ConfigMap>(&inventory_name(&self.cluster), existing, json!({"data": files}))
    }

    pub fn address_map(&self, addresses: &BTreeMap<String, String>, existing: Option<&ObjectMeta>) -> Object {
        self.lasting::<ConfigMap>(&address_map_name(&self.cluster), existing, json!({"data": addresses}))
    }

    /// It exists before there is a kubeconfig, because RBAC can limit an update to one name, but not a creation.
    pub fn kubeconfig(&self, kubeconfig: Option<&Kubeconfig>, existing: Option<&ObjectMeta>) -> Object {
        let data =
            kubeconfig.map(|kubeconfig| json!({KUBECONFIG_KEY: STANDARD.encode(kubeconfig.to_yaml(&self.cluster))}));
        let content = json!({"type": KUBECONFIG_TYPE, "data": data});
        let mut object = self.lasting::<Secret>(&kubeconfig_name(&self.cluster), existing, content);
        object.body.labels_mut().insert(KUBECONFIG_LABEL.into(), self.cluster.clone());
        object
    }

    /// An account that can patch the kubeconfig Secret, and do nothing else.
    pub fn reporter_access(&self) -> [Object; 3] {
        let name = reporter_name(&self.cluster);
        let rule = json!({
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": [kubeconfig_name(&self.cluster)],
            "verbs": ["patch"],
        });
        let binding = role_binding(&self.provisioning.namespace().unwrap_or_default(), &name);
        [
            self.dependent::<Role>(&name, None, json!({"rules": [rule]})),
            self.dependent::<ServiceAccount>(&name, None, json!({"automountServiceAccountToken": false})),
            self.dependent::<RoleBinding>(&name, None, binding),
        ]
    }

    /// `spec.template.metadata` must be an object.
    pub fn job(&self, name: &str, mut spec: Value) -> Object {
        let pod = &mut spec["template"]["metadata"];
        let owner = self.provisioning.name_any();
        for (field, key, value) in [
            ("labels", keys::CLUSTER, self.cluster.as_str()),
            ("labels", keys::MANAGED_BY, keys::OPERATOR),
            ("annotations", keys::OWNER, &owner),
        ] {
            if !pod[field].is_object() {
                pod[field] = json!({});
            }
            pod[field][key] = value.into();
        }
        self.dependent::<Job>(name, None, json!({"spec": spec}))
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
    fn lasting<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        existing: Option<&ObjectMeta>,
        content: Value,
    ) -> Object {
        let resource = ApiResource::erase::<K>(&());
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

    /// For what can be made again. During a deletion the garbage collector would take it before a reset could use it.
    pub(super) fn dependent<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        existing: Option<&ObjectMeta>,
        content: Value,
    ) -> Object {
        let mut object = self.lasting::<K>(name, existing, content);
        let owner = self.provisioning.uid().filter(|_| self.provisioning.metadata.deletion_timestamp.is_none());
        object.body.metadata.owner_references = owner.map(|uid| {
            vec![OwnerReference {
                api_version: Provisioning::api_version(&()).into(),
                kind: Provisioning::kind(&()).into(),
                name: self.provisioning.name_any(),
                uid,
                controller: Some(true),
                block_owner_deletion: None,
            }]
        });
        object
    }
}
