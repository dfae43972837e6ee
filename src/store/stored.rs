//! The record as it is found in its ConfigMap, which may be missing, someone else's or unreadable.

use std::collections::BTreeSet;

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{ResourceExt, api::DynamicObject};

use super::{RECORD_KEY, Record};
use crate::{
    crd::{self, keys},
    domain::{ClusterSpec, Key, Mac},
};

#[derive(Clone, Debug)]
pub enum StoredRecord {
    Absent,
    /// A ConfigMap of that name is someone else's.
    Foreign,
    Unreadable(String),
    Present(Box<Record>, Box<ObjectMeta>),
}

impl StoredRecord {
    pub fn read(stored: Option<&ConfigMap>, provisioning: &Key) -> Self {
        let Some(stored) = stored else { return Self::Absent };
        if owner(&stored.metadata).as_ref() != Some(provisioning) {
            return Self::Foreign;
        }
        match Record::decode(stored.data.as_ref().and_then(|data| data.get(RECORD_KEY)).map_or("", String::as_str)) {
            Ok(record) => Self::Present(Box::new(record), Box::new(stored.metadata.clone())),
            Err(cause) => Self::Unreadable(cause),
        }
    }

    pub fn decoded(&self) -> Option<&Record> {
        if let Self::Present(record, _) = self { Some(record) } else { None }
    }

    pub fn metadata(&self) -> Option<&ObjectMeta> {
        if let Self::Present(_, metadata) = self { Some(metadata) } else { None }
    }
}

/// The Provisioning that an object was made for.
pub fn owner(metadata: &ObjectMeta) -> Option<Key> {
    Some(Key::new(metadata.namespace.as_ref()?, metadata.annotations.as_ref()?.get(keys::OWNER)?))
}

/// The machines that a Provisioning must be taken to hold if its record is lost: those of its status and its spec,
/// once a run has begun.
pub fn last_known_macs(provisioning: &DynamicObject) -> Vec<Mac> {
    let status = &provisioning.data["status"];
    if !provisioning.annotations().contains_key(keys::INSTALLED) && status["podSubnet"].is_null() {
        return Vec::new();
    }
    let reported = crd::items(&status["nodes"]).iter().filter_map(|node| crd::parsed(&node["mac"]));
    let named = ClusterSpec::parse(provisioning).map(|spec| spec.nodes).unwrap_or_default();
    Vec::from_iter(BTreeSet::from_iter(reported.chain(named.iter().map(|node| node.mac))))
}
