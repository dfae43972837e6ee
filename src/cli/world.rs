//! Loads what the operator would know, from a cluster or from files, for the verbs that only look.

use std::path::PathBuf;

use anyhow::bail;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, ResourceExt, api::DynamicObject};

use super::Connection;
use crate::{
    client::{Objects, kind, typed},
    crd::{Provisioning, is_kind, keys},
    domain::{HostIndex, Key},
    input,
    reader::Reader,
    sources::{self, SourceSettings},
    store::{ClaimIndex, Record, StoredRecord, last_known_macs},
};

pub struct World {
    /// This is `None` with `--offline`.
    pub client: Option<Client>,
    /// The objects in the `-f` files. Those that name no namespace have been given the default one.
    pub objects: Vec<DynamicObject>,
    pub index: HostIndex,
    pub claim_index: ClaimIndex,
}

impl World {
    /// Offline, hosts and records come from the files. Otherwise they come from the cluster.
    pub async fn load(
        files: &[PathBuf],
        is_offline: bool,
        settings: &SourceSettings,
        connection: &Connection,
    ) -> anyhow::Result<Self> {
        let mut objects = if files.is_empty() { Vec::new() } else { input::read(files)? };
        let client = if is_offline { None } else { Some(connection.client().await?) };
        let namespace = client.as_ref().map(Client::default_namespace).or(connection.namespace.as_deref());
        let namespace = namespace.unwrap_or("default").to_owned();
        for object in objects.iter_mut().filter(|object| object.namespace().is_none_or(|given| given.is_empty())) {
            object.metadata.namespace = Some(namespace.clone());
        }

        let mut index = HostIndex::default();
        sources::read_local(settings, &mut index).await?;
        let records = match &client {
            Some(client) => {
                sources::objects::read_cluster(client, settings, &[], &mut index).await?;
                Objects::of::<ConfigMap>(client, "").list(keys::RECORD).await?
            }
            None => {
                objects.iter().for_each(|object| sources::objects::read_object(object, settings, &mut index));
                let is_record = |object: &&DynamicObject| {
                    is_kind(object, &kind::<ConfigMap>()) && object.labels().contains_key(keys::RECORD)
                };
                objects.iter().filter(is_record).cloned().collect()
            }
        };
        let mut claim_index = ClaimIndex::default();
        for stored in records {
            claim_index.put_config_map(&Key::of(&stored), typed(stored.clone()).as_ref());
        }
        // A cluster whose record is lost holds its machines through its Provisioning.
        let provisionings = match &client {
            Some(client) => match Objects::of::<Provisioning>(client, "").list("").await {
                // Someone who may plan in one namespace need not be allowed to list them all.
                Err(error) if error.code() == Some(403) => Vec::new(),
                listed => {
                    claim_index.set_known_namespaces(Vec::new());
                    listed?
                }
            },
            None => objects.iter().filter(|object| is_kind(object, &kind::<Provisioning>())).cloned().collect(),
        };
        for provisioning in &provisionings {
            claim_index.put_provisioning(&Key::of(provisioning), Some(last_known_macs(provisioning)));
        }
        Ok(Self { client, objects, index, claim_index })
    }

    pub fn reader(&self) -> Reader<'_> {
        self.client.as_ref().map_or(Reader::Files(&self.objects), Reader::Cluster)
    }
}

/// What the operator has installed and run for a Provisioning, if anything.
pub async fn record(client: &Client, provisioning: &DynamicObject) -> anyhow::Result<Option<Record>> {
    let key = Key::of(provisioning);
    match Reader::Cluster(client).record(&key).await? {
        StoredRecord::Unreadable(cause) => bail!("cannot read the record of {key}: {cause}"),
        stored => Ok(stored.decoded().cloned()),
    }
}
