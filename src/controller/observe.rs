//! Reads, by name, all that a plan depends on.
//!
//! These reads are live. A cache that lagged behind our own last write could show an installed cluster as new.

use futures::future::try_join_all;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
};
use kube::{Client, Resource, api::DynamicObject};
use serde::de::DeserializeOwned;

use crate::{
    api::is_kind,
    client::{Call, Objects, kind, typed},
    model::{Key, address_map_name, inventory_name, kubeconfig_name, record_name},
    plan::{Credentials, Lookups, Observed, StoredRecord},
};

/// Where objects are read from.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Cluster(&'a Client),
    Files(&'a [DynamicObject]),
}

impl Reader<'_> {
    async fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(self, key: Option<Key>) -> Call<Option<K>> {
        let Some(key) = key else { return Ok(None) };
        let object = match self {
            Self::Cluster(client) => Objects::of::<K>(client, &key.namespace).get(&key.name).await?,
            Self::Files(objects) => {
                objects.iter().rfind(|object| is_kind(object, &kind::<K>()) && Key::of(*object) == key).cloned()
            }
        };
        Ok(object.and_then(typed))
    }

    pub async fn record(self, provisioning: &Key) -> Call<StoredRecord> {
        let stored = self.get::<ConfigMap>(Some(provisioning.sibling(record_name(&provisioning.name)))).await?;
        Ok(StoredRecord::read(stored, provisioning))
    }

    pub async fn observe(self, provisioning: DynamicObject, record: StoredRecord) -> Call<Observed> {
        let key = Key::of(&provisioning);
        let Lookups { cluster, ssh_secret, jobs } = Lookups::new(&provisioning, record.decoded());
        let named = |name: fn(&str) -> String| cluster.as_deref().map(|cluster| key.sibling(name(cluster)));
        let (jobs, inventory, address_map, ssh_secret) = tokio::try_join!(
            try_join_all(jobs.into_iter().map(|job| self.get::<Job>(Some(job)))),
            self.get::<ConfigMap>(named(inventory_name)),
            self.get::<ConfigMap>(named(address_map_name)),
            self.get::<Secret>(ssh_secret.map(|name| key.sibling(name))),
        )?;
        // After the Job, so that a finished Job is never seen without its last report.
        let kubeconfig = self.get::<Secret>(named(kubeconfig_name)).await?;
        let credentials = match self {
            Self::Cluster(_) => Credentials::of(ssh_secret.as_ref()),
            Self::Files(_) => Credentials::Usable,
        };
        let jobs = jobs.into_iter().flatten().collect();
        Ok(Observed { record, inventory, address_map, kubeconfig, credentials, jobs, ..Observed::new(provisioning) })
    }
}
