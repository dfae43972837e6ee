//! Marks a machine that has left its Provisioning and may still run that cluster.
//!
//! A BareMetalHost carries the annotation `holds-cluster` for this. A machine known from a lease or a VM has no object
//! of its own, so each released machine also gets a small ConfigMap, which outlives the Provisioning.

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    crd::keys,
    domain::{ClusterSettings, Key, Mac, Member},
};

/// These ConfigMaps share the records' label, so that one watch sees a machine marked before it sees its record go.
const LABEL_VALUE: &str = "released";
const DATA_KEY: &str = "machine.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleasedMachine {
    pub mac: Mac,
    pub provisioning: Key,
    pub cluster: String,
    /// Tells the cluster from others of the same name.
    pub cluster_id: Option<String>,
    /// The BareMetalHost that it was.
    pub host: Option<Key>,
    /// For a tenant's VM, its namespace. Another tenant's VM with the same MAC is another machine.
    pub tenant: Option<String>,
}

impl ReleasedMachine {
    pub fn new(mac: Mac, provisioning: &Key, cluster: &ClusterSettings) -> Self {
        let (cluster_id, cluster) = (cluster.id.clone(), cluster.name.clone());
        Self { mac, provisioning: provisioning.clone(), cluster, cluster_id, host: None, tenant: None }
    }

    pub fn of(member: &Member, provisioning: &Key, cluster: &ClusterSettings) -> Self {
        Self {
            host: member.host.clone(),
            tenant: member.tenant().cloned(),
            ..Self::new(member.mac, provisioning, cluster)
        }
    }

    /// Where its ConfigMap goes.
    pub fn key(&self) -> Key {
        self.provisioning.sibling(format!("bpa-released-{}", self.mac.to_string().replace(':', "")))
    }

    /// Its ConfigMap.
    pub fn to_object(&self) -> DynamicObject {
        let mut object = DynamicObject::new(&self.key().name, &ApiResource::erase::<ConfigMap>(&()));
        let labels = [(keys::RECORD, LABEL_VALUE), (keys::MANAGED_BY, keys::OPERATOR)];
        object.labels_mut().extend(labels.map(|(name, value)| (name.into(), value.into())));
        object.data(json!({"data": {DATA_KEY: json!(self).to_string()}}))
    }

    pub fn is_mark(metadata: &ObjectMeta) -> bool {
        metadata.labels.as_ref().and_then(|labels| labels.get(keys::RECORD)).is_some_and(|value| value == LABEL_VALUE)
    }

    /// `None` for any other ConfigMap.
    pub fn read(stored: &ConfigMap) -> Option<Self> {
        let text = stored.data.as_ref()?.get(DATA_KEY).filter(|_| Self::is_mark(&stored.metadata))?;
        serde_json::from_str(text).ok()
    }
}
