//! Finds the Provisionings that refer to a MAC, a cluster name, a Secret or a ConfigMap, so that a change enqueues only those.

use std::{collections::HashMap, time::Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::DynamicObject};

use super::finalizer;
use crate::{
    domain::{Bastion, ClusterSpec, Key, Mac, MultiMap, Ssh, class::class_name, cluster_name, named_macs, short_hash},
    planner::Lookups,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IndexKey {
    Mac(Mac),
    /// A cluster name. It has no namespace, since a kud cluster's name must be unique across all of them.
    Cluster(String),
    Secret(Key),
    ConfigMap(Key),
    Class(Key),
}

struct Entry {
    /// A hash of everything that a plan reads from the resource. Our own status writes do not change it.
    digest: String,
    /// Orders entries by age. The creation time has whole seconds, so the order of arrival breaks ties.
    created: (Option<Time>, u64),
    first_seen: Instant,
    index_keys: Vec<IndexKey>,
    /// Those that only its class adds, as of its last reconcile.
    inherited: Vec<IndexKey>,
}

#[derive(Default)]
pub struct ProvisioningIndex {
    entries: HashMap<Key, Entry>,
    by_index_key: MultiMap<IndexKey, Key>,
    arrivals: u64,
    /// The latest to have been created, until it changes or is reconciled. Keeping only one bounds the memory.
    newcomer: Option<DynamicObject>,
}

impl ProvisioningIndex {
    /// Returns whether the Provisioning changed in a way that can change its plan.
    pub fn put(&mut self, provisioning: &DynamicObject) -> bool {
        let (key, metadata) = (Key::of(provisioning), &provisioning.metadata);
        self.take_newcomer(&key);
        if !self.contains(&key) && finalizer::is_newcomer(provisioning) {
            self.newcomer = Some(provisioning.clone());
        }
        let has_status = provisioning.data["status"].is_object();
        let digest = short_hash(&(
            (&metadata.uid, metadata.generation, &metadata.deletion_timestamp, has_status),
            (provisioning.labels(), provisioning.annotations(), provisioning.finalizers()),
        ));
        if self.entries.get(&key).is_some_and(|entry| entry.digest == digest) {
            return false;
        }
        self.arrivals += 1;
        let fresh = (self.arrivals, Instant::now(), Vec::new());
        let (arrival, first_seen, inherited) =
            self.take(&key).map_or(fresh, |it| (it.created.1, it.first_seen, it.inherited));
        let created = (metadata.creation_timestamp.clone(), arrival);
        self.insert(key, Entry { digest, created, first_seen, index_keys: index_keys(provisioning), inherited });
        true
    }

    /// Adds what a Provisioning refers to once it is merged with its class.
    pub fn put_merged(&mut self, merged: &DynamicObject) {
        let key = Key::of(merged);
        if let Some(entry) = self.take(&key) {
            let mut inherited = index_keys(merged);
            inherited.retain(|it| matches!(it, IndexKey::Secret(_) | IndexKey::ConfigMap(_)));
            self.insert(key, Entry { inherited, ..entry });
        }
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        entry
            .index_keys
            .iter()
            .chain(&entry.inherited)
            .for_each(|it| self.by_index_key.insert(it.clone(), key.clone()));
        self.entries.insert(key, entry);
    }

    fn take(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        entry.index_keys.iter().chain(&entry.inherited).for_each(|it| self.by_index_key.remove(it, key));
        Some(entry)
    }

    pub fn remove(&mut self, key: &Key) {
        self.take(key);
        self.take_newcomer(key);
    }

    pub fn referring_to(&self, index_key: &IndexKey) -> impl Iterator<Item = &Key> + use<'_> {
        self.by_index_key.get(index_key).iter()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys()
    }

    pub fn take_newcomer(&mut self, key: &Key) -> Option<DynamicObject> {
        self.newcomer.take_if(|newcomer| Key::of(newcomer) == *key)
    }

    /// When a Provisioning was first seen, if an older one wants one of its machines, or its cluster name.
    pub fn contested_since(&self, key: &Key) -> Option<Instant> {
        let entry = self.entries.get(key)?;
        let contested =
            entry.index_keys.iter().filter(|index_key| matches!(index_key, IndexKey::Mac(_) | IndexKey::Cluster(_)));
        let mut competitors =
            contested.flat_map(|index_key| self.referring_to(index_key)).filter_map(|key| self.entries.get(key));
        competitors.any(|competitor| competitor.created < entry.created).then_some(entry.first_seen)
    }
}

fn index_keys(provisioning: &DynamicObject) -> Vec<IndexKey> {
    let (key, spec) = (Key::of(provisioning), ClusterSpec::parse(provisioning).ok());
    let mut secrets = Lookups::secrets(provisioning, spec.as_ref());
    secrets.insert(spec.as_ref().map_or_else(|| Ssh::default().secret, |spec| spec.settings.ssh.secret.clone()));
    secrets.extend(Bastion::in_force(provisioning, None).map(|bastion| bastion.secret));
    let mut index_keys = vec![IndexKey::Cluster(cluster_name(provisioning))];
    index_keys.extend(class_name(provisioning).map(|name| IndexKey::Class(key.sibling(name))));
    index_keys.extend(secrets.iter().map(|name| IndexKey::Secret(key.sibling(name))));
    index_keys.extend(Lookups::config_maps(spec.as_ref()).iter().map(|name| IndexKey::ConfigMap(key.sibling(name))));
    index_keys.extend(named_macs(provisioning).into_iter().map(IndexKey::Mac));
    index_keys
}
