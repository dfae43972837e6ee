//! Gathers what a cluster's plan depends on, from the API server and from the operator's own memory.

use std::time::Duration;

use kube::api::DynamicObject;

use super::{Context, finalizer::Provisional};
use crate::{
    client::{ApiResult, Objects, kind},
    crd::{ClusterRestore, Provisioning},
    domain::Key,
    planner::{Snapshot, backup_objects::Found, class},
    reader::Reader,
    store::StoredRecord,
};

/// How long a new cluster waits so that an older one that wants the same machine can claim it first. This is only for
/// fairness: the claim index is what prevents a double claim.
const HEAD_START: Duration = Duration::from_millis(400);

pub enum Gathered {
    /// There is no such Provisioning.
    Gone(StoredRecord),
    /// An older cluster goes first, for this long.
    GivesWay(Duration),
    Present(Box<Snapshot>, Option<Provisional>),
}

pub async fn cluster(context: &Context, key: &Key) -> ApiResult<Gathered> {
    let contested_since = context.state.provisionings.lock().contested_since(key);
    let head_start = contested_since.and_then(|since| HEAD_START.checked_sub(since.elapsed()));
    let copy = context.state.provisionings.lock().take_newcomer(key);
    if let Some(copy) = copy.filter(|_| head_start.is_none() && !context.state.claim_index.lock().has_record(key))
        && let Some(gathered) = newcomer(context, key, copy).await?
    {
        return Ok(gathered);
    }
    let provisionings = Objects::of::<Provisioning>(&context.client, &key.namespace);
    let read = tokio::try_join!(provisionings.get(&key.name), Reader::Cluster(&context.client).record(key))?;
    Ok(match (read, head_start) {
        ((None, record), _) => Gathered::Gone(record),
        ((_, StoredRecord::Absent), Some(wait)) => Gathered::GivesWay(wait),
        ((Some(provisioning), record), _) => {
            Gathered::Present(snapshot(context, key, provisioning, record).await?, None)
        }
    })
}

/// Reads all at once, going by the watch's copy. The finalizer's write, which precedes all others, fails if that copy is
/// outdated. Returns `None` if there is a record after all.
async fn newcomer(context: &Context, key: &Key, copy: DynamicObject) -> ApiResult<Option<Gathered>> {
    let provisional = Provisional::add(&context.client, &copy);
    let record = Reader::Cluster(&context.client).record(key);
    match tokio::try_join!(snapshot(context, key, copy, StoredRecord::Absent), record)? {
        (snapshot, StoredRecord::Absent) => Ok(Some(Gathered::Present(snapshot, Some(provisional)))),
        _ => provisional.withdraw(&context.client).await.map(|()| None),
    }
}

async fn snapshot(
    context: &Context,
    key: &Key,
    mut provisioning: DynamicObject,
    record: StoredRecord,
) -> ApiResult<Box<Snapshot>> {
    let reader = Reader::Cluster(&context.client);
    let live_class = reader.class_of(&provisioning).await?;
    let class = class::inherit(&mut provisioning, record.decoded(), live_class.as_ref());
    // Before the reads, so that a Secret which comes just after them is not missed.
    if class.is_some() {
        context.state.provisionings.lock().put_merged(&provisioning);
    }
    let mut snapshot = Box::new(Snapshot { class, ..reader.snapshot(provisioning, record).await? });
    context.state.complete(&mut snapshot);
    // A restore that was applied a moment before its Provisioning must not be overtaken by an install.
    if snapshot.record.decoded().is_none() && snapshot.provisioning.data["spec"]["backup"].is_object() {
        snapshot.backups.restores = reader.list(&kind::<ClusterRestore>(), key, "").await?;
        snapshot.backups.restores.retain(|restore| Found::addressee(restore).is_some());
    }
    reader.add_stored_backups(&mut snapshot).await?;
    if let Some((health, cordoned)) = context.monitors.health(key) {
        (snapshot.health, snapshot.cordoned) = (Some(health), cordoned);
    }
    snapshot.child_operator = context.monitors.child_operator(key);
    Ok(snapshot)
}
