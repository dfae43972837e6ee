//! Claims and releases BareMetalHosts through `spec.consumerRef`.
//!
//! Every write is a narrow patch, guarded by the version that was read. Writing back a whole spec could drop an image,
//! and Metal3 would then wipe the machine.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Client, Resource,
    api::{DeleteParams, ObjectMeta},
};
use serde_json::json;

use super::{Context, driver::Error};
use crate::{
    client::{ApiResult, Objects},
    crd::{Provisioning, keys},
    domain::Key,
    planner::Release,
    store::ReleasedMachine,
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

/// Marks a machine that may still run its cluster. The mark goes beside the Provisioning, or, if that namespace refuses
/// it because it is being deleted, into the operator's own.
pub async fn mark(context: &Context, machine: &ReleasedMachine) -> ApiResult<()> {
    let (client, key, mark) = (&context.client, machine.key(), machine.to_object());
    match Objects::of::<ConfigMap>(client, &key.namespace).apply(&mark).await {
        Err(error) if error.is_namespace_terminating() => {
            Objects::of::<ConfigMap>(client, client.default_namespace()).apply(&mark).await?;
            context.state.claim_index.lock().set_released(&key, None);
            Ok(())
        }
        written => written.map(drop),
    }
}

pub async fn unmark(context: &Context, mark: &Key) -> ApiResult<()> {
    let maps = Objects::of::<ConfigMap>(&context.client, &mark.namespace);
    maps.delete_if(&mark.name, DeleteParams::default(), ReleasedMachine::is_mark).await?;
    // If the mark was only ever planned, no watch reports that it is gone.
    context.state.claim_index.lock().set_released(mark, None);
    Ok(())
}

/// Takes the annotation `holds-cluster` from a host that has joined this cluster.
pub async fn unmark_host(client: &Client, owner: &Key, host: &Key) -> ApiResult<()> {
    let hosts = Objects::new(client, &host_resource(), &host.namespace);
    let live = hosts.get(&host.name).await?;
    let Some(live) = live.filter(|live| consumer(live).is_some_and(|consumer| consumer.is_provisioning(owner))) else {
        return Ok(());
    };
    hosts
        .merge_unchanged(&live.metadata, json!({"metadata": {"annotations": {keys::HOLDS_CLUSTER: null}}}))
        .await
        .map(drop)
}
