//! Our finalizer. A Provisioning that only waits goes without it, so that it can be deleted with no operator running.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{
    client::{ApiResult, Objects},
    crd::{Provisioning, keys},
    planner::Snapshot,
    raw_object::RawObject,
    store::StoredRecord,
};

/// The object's finalizers and ours, or `None` if it has ours or can get no more.
pub fn with_ours(metadata: &ObjectMeta) -> Option<Vec<String>> {
    let all = metadata.finalizers.iter().flatten().cloned().chain([keys::FINALIZER.into()]);
    (without_ours(metadata).is_none() && metadata.deletion_timestamp.is_none()).then(|| all.collect())
}

/// The object's other finalizers, or `None` if it does not have ours.
pub fn without_ours(metadata: &ObjectMeta) -> Option<Vec<String>> {
    let all = metadata.finalizers.as_ref().filter(|all| all.iter().any(|finalizer| finalizer == keys::FINALIZER))?;
    Some(all.iter().filter(|finalizer| *finalizer != keys::FINALIZER).cloned().collect())
}

fn is_new(provisioning: &DynamicObject) -> bool {
    !provisioning.data["status"].is_object()
        && ![keys::INSTALLED, keys::MOVING].iter().any(|key| provisioning.annotations().contains_key(*key))
}

/// Whether it is new and has yet to get our finalizer. That write, which precedes all others, fails on an outdated copy.
pub fn is_newcomer(provisioning: &DynamicObject) -> bool {
    is_new(provisioning) && with_ours(&provisioning.metadata).is_some()
}

/// A new Provisioning with no record and no kubeconfig Secret of its own has nothing to clean up.
pub fn is_needless(snapshot: &Snapshot) -> bool {
    is_new(&snapshot.provisioning)
        && matches!(snapshot.record, StoredRecord::Absent | StoredRecord::Foreign)
        && snapshot.own_kubeconfig().is_none()
}

/// Fails if the Provisioning has changed since it was read.
pub async fn patch_metadata(client: &Client, read: &ObjectMeta, patch: Value) -> ApiResult<RawObject> {
    let provisionings = Objects::of::<Provisioning>(client, read.namespace.as_deref().unwrap_or_default());
    provisionings.merge_unchanged(read, json!({"metadata": patch})).await
}

/// Adds the finalizer to a newcomer while its first plan is still being made, since most first plans need it.
pub struct Provisional(JoinHandle<ApiResult<RawObject>>);

impl Provisional {
    pub fn add(client: &Client, newcomer: &DynamicObject) -> Self {
        let (client, read) = (client.clone(), newcomer.metadata.clone());
        Self(tokio::spawn(async move { patch_metadata(&client, &read, json!({"finalizers": with_ours(&read)})).await }))
    }

    /// The Provisioning with its finalizer. Fails if the copy was outdated. After any other failure, `apply` makes the write
    /// again when the plan needs it.
    pub async fn written(self) -> ApiResult<Option<RawObject>> {
        match self.0.await {
            Ok(Err(error)) if error.is_conflict() || error.code() == Some(404) => Err(error),
            outcome => Ok(outcome.ok().and_then(Result::ok)),
        }
    }

    pub async fn withdraw(self, client: &Client) -> ApiResult<()> {
        let Some(RawObject { metadata, .. }) = self.written().await? else { return Ok(()) };
        patch_metadata(client, &metadata, json!({"finalizers": without_ours(&metadata)})).await.map(drop)
    }
}
