//! The writes that freeze, commit, remove and thaw a cluster's objects. Each can be repeated.

use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{Cargo, Step, cargo::Item, mark};
use crate::{
    client::{Call, Objects},
    crd::{Provisioning, keys},
    domain::Key,
    views::baremetalhost::PAUSED,
};

/// Tells our pause from someone else's, which must outlast the move.
pub const OUR_PAUSE: &str = "bpa.akraino.org/move";
const TRIES: usize = 10;

fn annotations(all: Value) -> Value {
    json!({"metadata": {"annotations": all}})
}

/// Repeats a read and a guarded write while an operator's status write comes between them.
pub async fn until_unchanged<T>(mut write: impl AsyncFnMut() -> Call<T>) -> Call<T> {
    for _ in 1..TRIES {
        match write().await {
            Err(error) if error.is_conflict() => {}
            done => return done,
        }
    }
    write().await
}

/// The record first, and only as it was checked: a run begins by writing it, so none can begin after this.
pub async fn freeze(client: &Client, cargo: &Cargo, target: &str) -> Step {
    let frozen = annotations(json!({keys::MOVING: target}));
    if let Some(record) = &cargo.record {
        record.objects(client).merge_unchanged(&record.object.metadata, frozen.clone()).await?;
    }
    cargo.provisioning.objects(client).merge(&cargo.provisioning.key().name, frozen).await?;
    for host in cargo.hosts.iter().filter(|host| mark(&host.object, PAUSED).is_none()) {
        host.objects(client).merge(&host.key().name, annotations(json!({PAUSED: OUR_PAUSE}))).await?;
    }
    Ok(())
}

pub async fn commit(client: &Client, key: &Key, successor: &str) -> Step {
    let provisionings = Objects::of::<Provisioning>(client, &key.namespace);
    provisionings.merge(&key.name, annotations(json!({keys::SUCCESSOR: successor}))).await?;
    Ok(())
}

pub async fn remove(client: &Client, cargo: &Cargo) -> Step {
    let hosts = Vec::from_iter(cargo.hosts.iter().filter_map(|host| host.object.uid()));
    for item in cargo.items() {
        match item.is_shared {
            true => disown(client, item, &hosts).await?,
            false => delete(&item.objects(client), &item.key().name, |live| live.uid() == item.object.uid()).await?,
        }
    }
    Ok(())
}

/// Metal3 makes a host the owner of its Secrets, and the garbage collector must not take one that others use.
async fn disown(client: &Client, item: &Item, owners: &[String]) -> Call<()> {
    let mut kept = item.object.owner_references().to_vec();
    kept.retain(|owner| !owners.contains(&owner.uid));
    if kept != item.object.owner_references() {
        let patch = json!({"metadata": {"ownerReferences": kept}});
        item.objects(client).merge_unchanged(&item.object.metadata, patch).await?;
    }
    Ok(())
}

/// Deletes only a version that has no finalizer, so no controller ever sees a deletion to act on.
pub async fn delete(objects: &Objects, name: &str, may_delete: impl Fn(&DynamicObject) -> bool) -> Call<()> {
    until_unchanged(async || {
        let Some(mut live) = objects.get(name).await?.filter(&may_delete) else { return Ok(()) };
        if !live.finalizers().is_empty() {
            live.metadata =
                objects.merge_unchanged(&live.metadata, json!({"metadata": {"finalizers": null}})).await?.metadata;
        }
        objects.delete_unchanged(&live.metadata).await
    })
    .await
}

pub async fn thaw(client: &Client, cargo: &Cargo) -> Step {
    for host in cargo.hosts.iter().filter(|host| mark(&host.object, PAUSED).is_some_and(|pause| pause == OUR_PAUSE)) {
        host.objects(client).merge(&host.key().name, annotations(json!({PAUSED: null}))).await?;
    }
    for item in cargo.record.iter().chain([&cargo.provisioning]) {
        let thawed = annotations(json!({keys::MOVING: null, keys::SUCCESSOR: null}));
        item.objects(client).merge(&item.key().name, thawed).await?;
    }
    Ok(())
}
