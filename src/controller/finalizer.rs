//! Our finalizer. A Provisioning that only waits goes without it, so that it can be deleted with no operator running.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::json;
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

fn is_new(provisioning: &DynamicObject, record: &StoredRecord) -> bool {
    !provisioning.data["status"].is_object()
        && matches!(record, StoredRecord::Absent)
        && ![keys::INSTALLED, keys::MOVING].iter().any(|key| provisioning.annotations().contains_key(*key))
}

/// Whether the finalizer can only be a provisional one, which a plan that leaves no record has no use for. It stays if a
/// launch that was given up has left the kubeconfig Secret to clean up.
pub fn is_needless(snapshot: &Snapshot) -> bool {
    is_new(&snapshot.provisioning, &snapshot.record) && snapshot.own_kubeconfig().is_none()
}

/// Adds the finalizer to a new Provisioning while its first plan is still being made, since most first plans need it.
pub struct Provisional(JoinHandle<ApiResult<RawObject>>);

impl Provisional {
    pub fn add(client: &Client, provisioning: &DynamicObject, record: &StoredRecord) -> Option<Self> {
        let finalizers = with_ours(&provisioning.metadata).filter(|_| is_new(provisioning, record))?;
        let provisionings = Objects::of::<Provisioning>(client, &provisioning.namespace()?);
        let (read, patch) = (provisioning.metadata.clone(), json!({"metadata": {"finalizers": finalizers}}));
        Some(Self(tokio::spawn(async move { provisionings.merge_unchanged(&read, patch).await })))
    }

    /// The Provisioning with its finalizer. If the write failed, `apply` makes it again when the plan needs it.
    pub async fn written(self) -> Option<RawObject> {
        self.0.await.ok()?.ok()
    }
}
