//! Carries out a plan's writes, in the order that makes a crash between any two of them harmless.

use futures::{
    TryFutureExt,
    future::{join_all, try_join_all},
};
use k8s_openapi::{
    api::{batch::v1::Job, core::v1::ConfigMap},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Client, ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Context, claims,
    driver::Error,
    finalizer::{self, Provisional},
    machines,
};
use crate::{
    client::{ApiResult, Objects},
    crd::keys,
    domain::{Key, Run, record_name},
    error::describe,
    planner::{Deletion, Effects, RecordWrite, Snapshot, backup_objects::Writes, is_legacy_job, objects::Object},
    raw_object::RawObject,
    store::{RECORD_KEY, Record, StoredRecord, owner},
};

#[derive(Default)]
pub struct Applied {
    /// Why a pool's machine could not be made or destroyed, for the status message.
    pub provider_error: Option<String>,
    /// Why the reporter of a Job that already runs has no rights yet.
    pub rights_error: Option<Error>,
    /// The `resourceVersion` that each write produced, by which its watch event is recognised as our own.
    pub versions: Vec<String>,
}

/// Carries out the writes. It updates `provisioning` after each patch, since the status write that follows must name
/// the newest `resourceVersion`.
pub async fn apply(
    context: &Context,
    snapshot: &Snapshot,
    effects: &Effects,
    provisioning: &mut DynamicObject,
    provisional: Option<Provisional>,
) -> Result<Applied, Error> {
    let client = &context.client;
    let writer = Writer { client, snapshot, key: Key::of(provisioning), versions: Mutex::default() };
    let key = &writer.key;
    if let Some(provisional) = provisional
        && let Some(written) = provisional.written().await?
    {
        provisioning.metadata = writer.noted(written).metadata;
    }
    if effects.outcome.is_some() {
        writer.add_finalizer(provisioning).await?;
    } else if effects.remove_finalizer && matches!(effects.record, RecordWrite::Delete) {
        // The annotation goes first. Otherwise, after a crash, the deleted record would look like a lost one.
        writer.patch_metadata(provisioning, json!({"annotations": {keys::INSTALLED: null}})).await?;
    }
    // A machine is marked before anything frees it.
    try_join_all(effects.mark.iter().map(|machine| claims::mark(context, machine))).await?;
    tokio::try_join!(
        try_join_all(effects.releases.iter().map(|release| claims::release(client, key, release))),
        try_join_all(effects.delete_jobs.iter().map(|run| writer.delete_job(run, DeleteParams::background()))),
        try_join_all(effects.delete_objects.iter().map(|deletion| writer.delete(deletion))),
    )?;
    writer.follow_catalog(&effects.backups).await?;
    let access = effects.launch.as_ref().map(|launch| &launch.reporter_access).or(effects.reporter_access.as_deref());
    let (stored, access) = tokio::join!(writer.write_record(&effects.record), writer.read_access(access));
    let mut stored = stored?;
    if let Some(run) = &effects.stop_job {
        // Foreground deletion keeps the Job until its pod is gone, so the next Job cannot overlap with it.
        writer.delete_job(run, DeleteParams::foreground()).await?;
    }
    // A name that is taken holds back a launch, and nothing else.
    let (ReporterAccess { role, mut account, binding }, unreadable) = match access {
        Err(error) if effects.launch.is_none() && !error.is_transient() => (ReporterAccess::default(), Some(error)),
        access => (access?, None),
    };
    let free_at =
        |host| context.shared_index.index().host(host).filter(|host| host.consumer.is_none())?.revision.0.clone();
    let claims = try_join_all(effects.claims.iter().map(|host| claims::claim(client, key, host, free_at(host))));
    // A record that has only just been created had no UID for the plan to name as an owner.
    let kept = |object: &Object| object.clone().kept_by(Some(&stored));
    // A pod is refused while its account is missing.
    let new_jobs_account = account.take_if(|_| effects.launch.is_some());
    let (claimed, ()) = tokio::try_join!(claims, writer.correct_in_turn([new_jobs_account], &stored))?;
    writer.versions.lock().extend(claimed.into_iter().flatten());
    try_join_all(effects.objects.iter().map(async |object| writer.put(&kept(object)).await)).await?;
    let Some(mut record) = effects.outcome.clone() else {
        writer.tell_requests(&effects.backups).await;
        if effects.remove_finalizer || finalizer::is_needless(snapshot) {
            writer.remove_finalizer(provisioning).await?;
        }
        return Ok(Applied::default());
    };
    if let Some(launch) = &effects.launch {
        writer.put(&kept(&launch.job)).await?;
        record.confirm_launch();
        writer.amend_record(&mut stored, &record).await?;
    }
    // The API server may take 100 ms to check that we hold the rights that we give, and the pod needs them only later.
    let rights_error = writer.correct_in_turn([role, account, binding], &stored).await.err().or(unreadable);
    if effects.is_installed {
        writer.mark_installed(provisioning, &record).await?;
    }
    tokio::try_join!(
        try_join_all(effects.unmark.iter().map(|mark| claims::unmark(context, mark))),
        try_join_all(effects.unmark_hosts.iter().map(|host| claims::unmark_host(client, key, host))),
    )?;
    let planned = (record.pool_machines.clone(), record.cluster.cases.clone());
    let provider_error = machines::reconcile(context, key, effects, &mut record).await;
    if (&record.pool_machines, &record.cluster.cases) != (&planned.0, &planned.1) {
        writer.amend_record(&mut stored, &record).await?;
    }
    writer.tell_requests(&effects.backups).await;
    for object in &effects.cloud_provider {
        writer.put(object).await?;
    }
    Ok(Applied { provider_error, rights_error, versions: writer.versions.into_inner() })
}

/// Removes our finalizer from the record's ConfigMap, so that it can be deleted.
pub async fn unprotect_record(client: &Client, owner: &Key, record: &StoredRecord) -> ApiResult<()> {
    let Some(stored) = record.metadata() else { return Ok(()) };
    if let Some(others) = finalizer::without_ours(stored) {
        let patch = json!({"metadata": {"finalizers": others}});
        Objects::of::<ConfigMap>(client, &owner.namespace).merge_unchanged(stored, patch).await?;
    }
    Ok(())
}

/// An object that the plan wants, and what is stored under its name.
struct Wanted {
    object: Object,
    existing: Option<DynamicObject>,
}

impl Wanted {
    /// The write that it needs, if any. What an earlier release or an earlier resource made has other owners.
    fn correction(self, record: &ObjectMeta) -> Option<Object> {
        let wanted = self.object.kept_by(Some(record));
        let Some(mut existing) = self.existing else { return Some(wanted) };
        let is_outdated = existing.owner_references() != wanted.body.owner_references();
        existing.metadata.owner_references = wanted.body.metadata.owner_references;
        is_outdated.then_some(Object { resource: wanted.resource, body: existing })
    }
}

#[derive(Default)]
struct ReporterAccess {
    role: Option<Wanted>,
    account: Option<Wanted>,
    binding: Option<Wanted>,
}

struct Writer<'a> {
    client: &'a Client,
    snapshot: &'a Snapshot,
    key: Key,
    versions: Mutex<Vec<String>>,
}

impl Writer<'_> {
    fn noted(&self, written: RawObject) -> RawObject {
        self.versions.lock().extend(written.resource_version());
        written
    }

    async fn put(&self, object: &Object) -> ApiResult<RawObject> {
        Ok(self.noted(Objects::new(self.client, &object.resource, &self.key.namespace).put(&object.body).await?))
    }

    async fn correct_in_turn(
        &self,
        wanted: impl IntoIterator<Item = Option<Wanted>>,
        record: &ObjectMeta,
    ) -> Result<(), Error> {
        for object in wanted.into_iter().flatten().filter_map(|wanted| wanted.correction(record)) {
            self.put(&object).await?;
        }
        Ok(())
    }

    async fn read_access(&self, access: Option<&[Object; 3]>) -> Result<ReporterAccess, Error> {
        let Some([role, account, binding]) = access else { return Ok(ReporterAccess::default()) };
        let (role, account, binding) =
            tokio::try_join!(self.read_own(role), self.read_own(account), self.read_own(binding))?;
        Ok(ReporterAccess { role: Some(role), account: Some(account), binding: Some(binding) })
    }

    /// Fails if somebody else has an object of this name.
    async fn read_own(&self, object @ Object { resource, body }: &Object) -> Result<Wanted, Error> {
        match Objects::new(self.client, resource, &self.key.namespace).get(&body.name_any()).await? {
            Some(found) if !self.snapshot.owns(&found.metadata) => {
                Err(Error::NotOurs(format!("{} {}", resource.kind, body.name_any())))
            }
            existing => Ok(Wanted { object: object.clone(), existing }),
        }
    }

    /// The store is the truth, and the next backup's catalog makes up for a write that is refused here.
    async fn follow_catalog(&self, Writes { catalog, pruned, .. }: &Writes) -> Result<(), Error> {
        let written = join_all(catalog.iter().map(|object| self.put(object).map_ok(drop))).await;
        let deleted = join_all(pruned.iter().map(|deletion| self.delete(deletion))).await;
        for error in written.into_iter().chain(deleted).filter_map(Result::err) {
            match error.code() {
                Some(400..429) if !error.is_conflict() => tracing::warn!("{}", describe(&error)),
                _ => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// A request that has changed or gone since it was read has an event on its way, and so another plan.
    async fn tell_requests(&self, writes: &Writes) {
        for error in join_all(writes.statuses.iter().map(|it| self.put(it))).await.into_iter().filter_map(Result::err) {
            if !matches!(error.code(), Some(404 | 409)) {
                tracing::warn!("{}", describe(&error));
            }
        }
    }

    /// Returns the metadata of the record's ConfigMap after the write, for `amend_record`.
    async fn write_record(&self, write: &RecordWrite) -> ApiResult<ObjectMeta> {
        match (write, &self.snapshot.record) {
            (RecordWrite::Put(object), _) => Ok(self.put(object).await?.metadata),
            (RecordWrite::Keep, StoredRecord::Present(_, metadata)) => Ok(ObjectMeta::clone(metadata)),
            (RecordWrite::Keep, _) => Ok(ObjectMeta::default()),
            (RecordWrite::Delete, _) => {
                let (maps, name) =
                    (Objects::of::<ConfigMap>(self.client, &self.key.namespace), record_name(&self.key.name));
                unprotect_record(self.client, &self.key, &self.snapshot.record).await?;
                maps.delete_if(&name, DeleteParams::default(), |stored| self.snapshot.owns(stored)).await?;
                Ok(ObjectMeta::default())
            }
        }
    }

    /// Writes the record again, to note what this reconcile has done since it first wrote it.
    async fn amend_record(&self, stored: &mut ObjectMeta, record: &Record) -> ApiResult<()> {
        let maps = Objects::of::<ConfigMap>(self.client, &self.key.namespace);
        *stored =
            self.noted(maps.merge_unchanged(stored, json!({"data": {RECORD_KEY: record.encode()}})).await?).metadata;
        Ok(())
    }

    async fn delete_job(&self, run: &Run, params: DeleteParams) -> ApiResult<()> {
        let cluster = self.snapshot.record.decoded().map_or("", Record::cluster_name);
        let jobs = Objects::of::<Job>(self.client, &run.job.namespace);
        jobs.delete_if(&run.job.name, params, |job| {
            self.snapshot.owns(job) || run.adopted && is_legacy_job(job, cluster)
        })
        .await
    }

    async fn delete(&self, Deletion { resource, name, even_if_unowned }: &Deletion) -> ApiResult<()> {
        let may_delete = |object: &_| self.snapshot.owns(object) || *even_if_unowned && owner(object).is_none();
        Objects::new(self.client, resource, &self.key.namespace)
            .delete_if(name, DeleteParams::default(), may_delete)
            .await
    }

    async fn patch_metadata(&self, provisioning: &mut DynamicObject, metadata: serde_json::Value) -> ApiResult<()> {
        let patched = finalizer::patch_metadata(self.client, &provisioning.metadata, metadata).await?;
        provisioning.metadata = self.noted(patched).metadata;
        Ok(())
    }

    async fn add_finalizer(&self, provisioning: &mut DynamicObject) -> ApiResult<()> {
        let Some(finalizers) = finalizer::with_ours(&provisioning.metadata) else { return Ok(()) };
        self.patch_metadata(provisioning, json!({"finalizers": finalizers})).await
    }

    async fn remove_finalizer(&self, provisioning: &mut DynamicObject) -> ApiResult<()> {
        let Some(finalizers) = finalizer::without_ours(&provisioning.metadata) else { return Ok(()) };
        self.patch_metadata(provisioning, json!({"finalizers": finalizers})).await
    }

    async fn mark_installed(&self, provisioning: &mut DynamicObject, record: &Record) -> ApiResult<()> {
        if provisioning.annotations().contains_key(keys::INSTALLED) {
            return Ok(());
        }
        self.patch_metadata(provisioning, json!({"annotations": {keys::INSTALLED: record.cluster_name()}})).await
    }
}
