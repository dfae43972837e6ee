//! A VM that is a Kubernetes object, with the Secret of its cloud-init data.
//!
//! Neither has an owner reference: after a restore it would be stale, and the garbage collector would take the machine.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject},
};
use serde_json::{Value, json};

use super::{Hindrance, Workshop};
use crate::{
    client::{Objects, kind, serves},
    crd::{keys, resource},
    domain::{InfrastructureRef, PoolMachine},
    planner::owner,
};

pub const USER_DATA_KEY: &str = "userData";

pub struct OwnedVm<'a> {
    workshop: &'a Workshop<'a>,
    resource: ApiResource,
    pub name: &'a str,
}

/// What a VM is made of.
pub struct Parts {
    pub manifest: Value,
    pub user_data: String,
}

impl<'a> OwnedVm<'a> {
    pub fn new(workshop: &'a Workshop<'a>, resource: ApiResource, machine: &'a PoolMachine) -> Result<Self, Hindrance> {
        match &machine.place {
            InfrastructureRef::KubeVirt { name } | InfrastructureRef::Virtlet { name } => {
                Ok(Self { workshop, resource, name })
            }
            _ => Err(Hindrance("its pool was of another kind when it was ordered; give the pool a new name".into())),
        }
    }

    pub fn secret_name(&self) -> String {
        format!("{}-cloud-init", self.name)
    }

    /// Whether it exists already. If not, the API server is asked whether it would admit it.
    pub async fn check(&self, parts: Parts) -> Result<bool, Hindrance> {
        self.own(&kind::<Secret>(), &self.secret_name()).await?;
        let exists = self.own(&self.resource, self.name).await?.is_some();
        if !exists {
            self.objects(&self.resource).rehearse(&self.marked(&self.resource, self.name, parts.manifest)?).await?;
        }
        Ok(exists)
    }

    /// A VM that exists is never changed.
    pub async fn make(&self, parts: Parts) -> Result<(), Hindrance> {
        let (secrets, secret_name) = (kind::<Secret>(), self.secret_name());
        let vm = self.marked(&self.resource, self.name, parts.manifest)?;
        let is_missing = self.own(&self.resource, self.name).await?.is_none();
        let earlier = self.own(&secrets, &secret_name).await?;

        let data = json!({USER_DATA_KEY: STANDARD.encode(parts.user_data)});
        if earlier.as_ref().is_none_or(|earlier| is_missing && earlier.data["data"] != data) {
            let mut secret = self.marked(&secrets, &secret_name, json!({"metadata": {}, "data": data}))?;
            secret.metadata.resource_version = earlier.and_then(|earlier| earlier.resource_version());
            self.objects(&secrets).put(&secret).await?;
        }
        if is_missing {
            self.objects(&self.resource).put(&vm).await?;
        }
        Ok(())
    }

    /// The Secret goes last, since a VM that is still there may have it mounted.
    pub async fn destroy(&self, params: DeleteParams) -> Result<(), Hindrance> {
        let vms = self.objects(&self.resource);
        vms.delete_if(self.name, params, |vm| self.is_ours(vm) && vm.deletion_timestamp.is_none()).await?;
        if vms.get(self.name).await?.is_some_and(|vm| self.is_ours(&vm.metadata)) {
            return Err(self.going(&self.resource, self.name));
        }
        let (secrets, name) = (self.objects(&kind::<Secret>()), self.secret_name());
        Ok(secrets.delete_if(&name, DeleteParams::default(), |secret| self.is_ours(secret)).await?)
    }

    /// Whether the namespace has this object, whoever made it.
    pub async fn finds(&self, resource: &ApiResource, name: &str) -> Result<bool, Hindrance> {
        Ok(self.objects(resource).get(name).await?.is_some())
    }

    pub async fn require_crd(&self, resource: &ApiResource, product: &str) -> Result<(), Hindrance> {
        let ApiResource { plural, group, .. } = resource;
        match serves(self.workshop.client, resource).await? {
            true => Ok(()),
            false => Err(Hindrance(format!("the CRD {plural}.{group} is missing; install {product}"))),
        }
    }

    pub async fn require_network(&self, name: &str) -> Result<(), Hindrance> {
        let networks =
            resource("k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition", "network-attachment-definitions");
        if !self.finds(&networks, name).await? {
            self.require_crd(&networks, "Multus").await?;
            return Err(self.missing(&networks, name));
        }
        Ok(())
    }

    pub fn missing(&self, resource: &ApiResource, name: &str) -> Hindrance {
        let key = self.workshop.owner.sibling(name);
        Hindrance(format!("{} {key} does not exist; create it, or name another in the pool", resource.kind))
    }

    fn going(&self, resource: &ApiResource, name: &str) -> Hindrance {
        Hindrance(format!("waiting for {} {name} to be deleted", resource.kind))
    }

    fn objects(&self, resource: &ApiResource) -> Objects {
        Objects::new(self.workshop.client, resource, &self.workshop.owner.namespace)
    }

    fn is_ours(&self, metadata: &kube::api::ObjectMeta) -> bool {
        owner(metadata).as_ref() == Some(self.workshop.owner)
    }

    /// Our object of this name, if there is one. Any other, or one that is going, is in the way.
    async fn own(&self, resource: &ApiResource, name: &str) -> Result<Option<DynamicObject>, Hindrance> {
        match self.objects(resource).get(name).await? {
            Some(object) if !self.is_ours(&object.metadata) => Err(Hindrance(format!(
                "{} {name} exists and is not this Provisioning's; delete it, or give the pool another name",
                resource.kind
            ))),
            Some(object) if object.metadata.deletion_timestamp.is_some() => Err(self.going(resource, name)),
            found => Ok(found),
        }
    }

    /// The name and the marks of ownership are not left to a template.
    fn marked(&self, resource: &ApiResource, name: &str, manifest: Value) -> Result<DynamicObject, Hindrance> {
        let mut object: DynamicObject = serde_json::from_value(manifest).map_err(|error| {
            Hindrance(format!("the template gives no {}: {error}; mend the operator's --templates", resource.kind))
        })?;
        object.types = DynamicObject::new(name, resource).types;
        object.metadata.name = Some(name.into());
        object.metadata.namespace = Some(self.workshop.owner.namespace.clone());
        object.labels_mut().insert(keys::CLUSTER.into(), self.workshop.cluster.name.clone());
        object.labels_mut().insert(keys::MANAGED_BY.into(), keys::OPERATOR.into());
        object.annotations_mut().insert(keys::OWNER.into(), self.workshop.owner.name.clone());
        Ok(object)
    }
}

/// A Kubernetes quantity of at least this many bytes.
pub fn quantity(bytes: u64) -> String {
    match bytes.div_ceil(1 << 20) {
        mebibytes if mebibytes % 1024 == 0 => format!("{}Gi", mebibytes / 1024),
        mebibytes => format!("{mebibytes}Mi"),
    }
}
