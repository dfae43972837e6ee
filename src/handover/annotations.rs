//! The writes that freeze, commit, remove and thaw a cluster's objects. Each can be repeated.

use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{ObjectGraph, Result, annotation, graph::GraphObject};
use crate::{
    client::{Call, Objects},
    crd::{Provisioning, keys},
    domain::Key,
    views::baremetalhost::PAUSED,
};

/// Tells our pause from someone else's, which must outlast the move.
pub(super) const OUR_PAUSE: &str = "bpa.akraino.org/move";
const TRIES: usize = 10;

fn annotations(all: Value) -> Value {
    json!({"metadata": {"annotations": all}})
}

/// Repeats a read and a guarded write while an operator's status write comes between them.
pub(super) async fn retry_on_conflict<T>(mut write: impl AsyncFnMut() -> Call<T>) -> Call<T> {
    for _ in 1..TRIES {
        match write().await {
            Err(error) if error.is_conflict() => {}
            done => return done,
        }
    }
    write().await
}

/// The record first, and only as it was checked: a run begins by writing it, so none can begin after this.
pub(super) async fn pause(client: &Client, graph: &ObjectGraph, target: &str) -> Result {
    let frozen = annotations(json!({keys::MOVING: target}));
    if let Some(record) = &graph.record {
        record.api(client).merge_unchanged(&record.object.metadata, frozen.clone()).await?;
    }
    graph.provisioning.api(client).merge(&graph.provisioning.key().name, frozen).await?;
    for host in graph.hosts.iter().filter(|host| annotation(&host.object, PAUSED).is_none()) {
        host.api(client).merge(&host.key().name, annotations(json!({PAUSED: OUR_PAUSE}))).await?;
    }
    Ok(())
}

pub(super) async fn commit(client: &Client, key: &Key, successor: &str) -> Result {
    let provisionings = Objects::of::<Provisioning>(client, &key.namespace);
    provisionings.merge(&key.name, annotations(json!({keys::SUCCESSOR: successor}))).await?;
    Ok(())
}

pub(super) async fn remove(client: &Client, graph: &ObjectGraph) -> Result {
    let hosts = Vec::from_iter(graph.hosts.iter().filter_map(|host| host.object.uid()));
    for entry in graph.in_deletion_order() {
        match entry.is_shared {
            true => disown(client, entry, &hosts).await?,
            false => delete(&entry.api(client), &entry.key().name, |live| live.uid() == entry.object.uid()).await?,
        }
    }
    Ok(())
}

/// Metal3 makes a host the owner of its Secrets, and the garbage collector must not take one that others use.
async fn disown(client: &Client, entry: &GraphObject, owners: &[String]) -> Call<()> {
    let mut kept = entry.object.owner_references().to_vec();
    kept.retain(|owner| !owners.contains(&owner.uid));
    if kept != entry.object.owner_references() {
        let patch = json!({"metadata": {"ownerReferences": kept}});
        entry.api(client).merge_unchanged(&entry.object.metadata, patch).await?;
    }
    Ok(())
}

/// Deletes only a version that has no finalizer, so no controller ever sees a deletion to act on.
pub(super) async fn delete(objects: &Objects, name: &str, may_delete: impl Fn(&DynamicObject) -> bool) -> Call<()> {
    retry_on_conflict(async || {
        let Some(mut live) = objects.get(name).await?.filter(&may_delete) else { return Ok(()) };
        if !live.finalizers().is_empty() {
            live.metadata =
                objects.merge_unchanged(&live.metadata, json!({"metadata": {"finalizers": null}})).await?.metadata;
        }
        objects.delete_unchanged(&live.metadata).await
    })
    .await
}

pub(super) async fn resume(client: &Client, graph: &ObjectGraph) -> Result {
    for host in
        graph.hosts.iter().filter(|host| annotation(&host.object, PAUSED).is_some_and(|pause| pause == OUR_PAUSE))
    {
        host.api(client).merge(&host.key().name, annotations(json!({PAUSED: null}))).await?;
    }
    for entry in graph.record.iter().chain([&graph.provisioning]) {
        let resumed = annotations(json!({keys::MOVING: null, keys::SUCCESSOR: null}));
        entry.api(client).merge(&entry.key().name, resumed).await?;
    }
    Ok(())
}
