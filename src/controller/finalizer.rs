//! Our finalizer. A Provisioning gets it before its record, so one that has never held a machine needs no operator to be
//! deleted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::{
    client::{ApiResult, Objects},
    crd::{Provisioning, keys},
    raw_object::RawObject,
    store::StoredRecord,
};

/// The object's finalizers with ours, or `None` if it has ours or can get no more.
pub fn added(metadata: &ObjectMeta) -> Option<Vec<String>> {
    let all = metadata.finalizers.iter().flatten().cloned().chain([keys::FINALIZER.into()]);
    (removed(metadata).is_none() && metadata.deletion_timestamp.is_none()).then(|| all.collect())
}

/// The object's finalizers without ours, or `None` if it does not have ours.
pub fn removed(metadata: &ObjectMeta) -> Option<Vec<String>> {
    let all = metadata.finalizers.as_ref().filter(|all| all.iter().any(|finalizer| finalizer == keys::FINALIZER))?;
    Some(all.iter().filter(|finalizer| *finalizer != keys::FINALIZER).cloned().collect())
}

/// A finalizer that is added while a new Provisioning is still being planned, since most plans need it. One that leaves no
/// record takes it off again.
pub struct Provisional(JoinHandle<ApiResult<RawObject>>);

impl Provisional {
    pub fn add(client: &Client, provisioning: &DynamicObject, record: &StoredRecord) -> Option<Self> {
        let has_past = provisioning.data["status"].is_object()
            || !matches!(record, StoredRecord::Absent)
            || [keys::INSTALLED, keys::MOVING].iter().any(|key| provisioning.annotations().contains_key(*key));
        let finalizers = added(&provisioning.metadata).filter(|_| !has_past)?;
        let provisionings = Objects::of::<Provisioning>(client, &provisioning.namespace()?);
        let (read, patch) = (provisioning.metadata.clone(), json!({"metadata": {"finalizers": finalizers}}));
        Some(Self(tokio::spawn(async move { provisionings.merge_unchanged(&read, patch).await })))
    }

    /// The Provisioning with its finalizer. A failure is left for the plan's own writes to meet, if they need it.
    pub async fn written(self) -> Option<RawObject> {
        self.0.await.ok()?.ok()
    }
}
