//! Claims and releases BareMetalHosts through `spec.consumerRef`.
//!
//! Every write is a narrow patch, guarded by the version that was read. Writing back a whole spec could drop an image,
//! and Metal3 would then wipe the machine.

use kube::{Client, Resource, api::ObjectMeta};
use serde_json::json;

use super::driver::Error;
use crate::{
    client::{ApiResult, Objects},
    crd::{Provisioning, keys},
    domain::Key,
    planner::Release,
    views::baremetalhost::{consumer, host_resource},
};

/// Claims a host, and returns its new `resourceVersion` unless it was ours already.
///
/// `free_at` is a version at which the watch saw the host unclaimed. Patching that version first usually saves a read.
pub async fn claim(client: &Client, owner: &Key, host: &Key, free_at: Option<String>) -> Result<Option<String>, Error> {
    let hosts = Objects::new(client, &host_resource(), &host.namespace);
    let reference = json!({
        "apiVersion": Provisioning::api_version(&()),
        "kind": Provisioning::kind(&()),
        "namespace": owner.namespace,
        "name": owner.name,
    });
    let claim_at = async |resource_version| {
        let read = ObjectMeta { name: Some(host.name.clone()), resource_version, ..ObjectMeta::default() };
        let claimed = hosts.merge_unchanged(&read, json!({"spec": {"consumerRef": reference}})).await;
        claimed.map(|claimed| claimed.metadata.resource_version)
    };
    if free_at.is_some() {
        match claim_at(free_at).await {
            Err(error) if error.is_conflict() || error.code() == Some(404) => {}
            claimed => return Ok(claimed?),
        }
    }
    let live = hosts.get(&host.name).await?.ok_or_else(|| Error::HostTaken(host.clone()))?;
    match consumer(&live) {
        Some(consumer) if consumer.is_provisioning(owner) => Ok(None),
        Some(_) => Err(Error::HostTaken(host.clone())),
        None => Ok(claim_at(live.metadata.resource_version).await?),
    }
}

/// Releases a host if it is ours. One that someone else has claimed is left exactly as it is.
pub async fn release(client: &Client, owner: &Key, Release { host, still_holds }: &Release) -> ApiResult<()> {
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
