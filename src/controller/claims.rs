//! Claims and releases BareMetalHosts through `spec.consumerRef`.
//!
//! Only narrow patches, guarded by the version that was just read: writing back a whole spec could drop an image,
//! and Metal3 would wipe the machine.

use kube::{Client, Resource};
use serde_json::json;

use super::driver::Error;
use crate::{
    api::{
        Provisioning,
        baremetalhost::{consumer, host_resource},
        keys,
    },
    client::{Call, Objects},
    model::Key,
    plan::Release,
};

pub async fn claim(client: &Client, owner: &Key, host: &Key) -> Result<(), Error> {
    let hosts = Objects::new(client, &host_resource(), &host.namespace);
    let live = hosts.get(&host.name).await?.ok_or_else(|| Error::HostTaken(host.clone()))?;
    match consumer(&live) {
        Some(consumer) if consumer.is_provisioning(owner) => return Ok(()),
        Some(_) => return Err(Error::HostTaken(host.clone())),
        None => {}
    }
    let reference = json!({
        "apiVersion": Provisioning::api_version(&()),
        "kind": Provisioning::kind(&()),
        "namespace": owner.namespace,
        "name": owner.name,
    });
    hosts.merge_unchanged(&live.metadata, json!({"spec": {"consumerRef": reference}})).await?;
    Ok(())
}

/// A host that someone else has claimed is left exactly as it is.
pub async fn release(client: &Client, owner: &Key, Release { host, still_holds }: &Release) -> Call<()> {
    let hosts = Objects::new(client, &host_resource(), &host.namespace);
    let live = hosts.get(&host.name).await?;
    let Some(live) = live.filter(|live| consumer(live).is_some_and(|consumer| consumer.is_provisioning(owner))) else {
        return Ok(());
    };
    let mut patch = json!({"spec": {"consumerRef": null}});
    if let Some(cluster) = still_holds {
        patch["metadata"] = json!({"annotations": {keys::HOLDS_CLUSTER: cluster}});
    }
    hosts.merge_unchanged(&live.metadata, patch).await.map(drop)
}
