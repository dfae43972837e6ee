//! Carries out a plan's writes, in the order that makes a crash between any two of them harmless.

use futures::future::try_join_all;
use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};
use kube::{
    Client, ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::json;

use super::{claims, driver::Error};
use crate::{
    api::{Provisioning, keys},
    client::{Call, Objects},
    model::{Key, RECORD_KEY, Record, Run, record_name},
    plan::{Deletion, Launch, Observed, RecordWrite, Writes, is_legacy_job, objects::Object, owner},
};

/// `provisioning` is kept at its newest version, for the status write that follows.
pub async fn apply(
    client: &Client,
    observed: &Observed,
    writes: &Writes,
    provisioning: &mut DynamicObject,
) -> Result<(), Error> {
    let writer = Writer { client, observed, key: Key::of(provisioning) };
    let key = &writer.key;
    if writes.outcome.is_some() {
        writer.add_finalizer(provisioning).await?;
    } else if writes.let_go && observed.record.decoded().is_some() {
        // From here on, a missing record is our own doing.
        writer.patch_metadata(provisioning, json!({"annotations": {keys::INSTALLED: null}})).await?;
    }
    tokio::try_join!(
        try_join_all(writes.releases.iter().map(|release| claims::release(client, key, release))),
        try_join_all(writes.delete_jobs.iter().map(|run| writer.delete_job(run, DeleteParams::background()))),
        try_join_all(writes.delete_objects.iter().map(|deletion| writer.delete(deletion))),
    )?;
    let stored = writer.write_record(&writes.record).await?;
    if let Some(run) = &writes.stop_job {
        // In the foreground, the Job stays until its pod is gone, and so holds up the next one.
        writer.delete_job(run, DeleteParams::foreground()).await?;
    }
    try_join_all(writes.claims.iter().map(|host| claims::claim(client, key, host))).await?;
    let access = async {
        // One at a time, as a binding is refused while its Role does not exist.
        for object in writes.launch.iter().flat_map(|launch| &launch.reporter_access) {
            writer.create_if_missing(object).await?;
        }
        Ok(())
    };
    tokio::try_join!(
        async { Ok::<_, Error>(try_join_all(writes.objects.iter().map(|object| writer.put(object))).await?) },
        access,
    )?;
    if let (Some(launch), Some(record)) = (&writes.launch, &writes.outcome) {
        writer.launch(launch, record, stored).await?;
    }
    match &writes.outcome {
        Some(record) if record.installed => writer.mark_installed(provisioning, record).await?,
        None if writes.let_go => writer.remove_finalizer(provisioning).await?,
        _ => {}
    }
    Ok(())
}

struct Writer<'a> {
    client: &'a Client,
    observed: &'a Observed,
    key: Key,
}

impl Writer<'_> {
    async fn put(&self, object: &Object) -> Call<DynamicObject> {
        Objects::new(self.client, &object.resource, &self.key.namespace).put(&object.body).await
    }

    async fn create_if_missing(&self, object: &Object) -> Result<(), Error> {
        let conflict = match self.put(object).await {
            Err(error) if error.code() == Some(409) => error,
            other => return Ok(other.map(drop)?),
        };
        let name = object.body.name_any();
        match Objects::new(self.client, &object.resource, &self.key.namespace).get(&name).await? {
            Some(existing) if self.observed.owns(&existing.metadata) => Ok(()),
            Some(_) => Err(Error::NotOurs(format!("{} {name}", object.resource.kind))),
            None => Err(conflict.into()),
        }
    }

    async fn write_record(&self, write: &RecordWrite) -> Call<Option<DynamicObject>> {
        match write {
            RecordWrite::Keep => Ok(None),
            RecordWrite::Put(object) => self.put(object).await.map(Some),
            RecordWrite::Delete => {
                let (maps, name) =
                    (Objects::of::<ConfigMap>(self.client, &self.key.namespace), record_name(&self.key.name));
                maps.delete_if(&name, DeleteParams::default(), |stored| self.observed.owns(stored)).await.map(|()| None)
            }
        }
    }

    /// `stored` is the record's ConfigMap as this pass wrote it. The planner always writes it before a launch.
    async fn launch(&self, launch: &Launch, record: &Record, stored: Option<DynamicObject>) -> Call<()> {
        self.put(&launch.job).await?;
        let Some(mut stored) = stored else { return Ok(()) };
        let mut record = record.clone();
        record.attempt.iter_mut().for_each(|attempt| attempt.launched = true);
        stored.data["data"][RECORD_KEY] = record.encode().into();
        Objects::of::<ConfigMap>(self.client, &self.key.namespace).put(&stored).await.map(drop)
    }

    async fn delete_job(&self, run: &Run, params: DeleteParams) -> Call<()> {
        let cluster = self.observed.record.decoded().map_or("", Record::cluster);
        let jobs = Objects::of::<Job>(self.client, &run.job.namespace);
        jobs.delete_if(&run.job.name, params, |job| {
            self.observed.owns(job) || run.adopted && is_legacy_job(job, cluster)
        })
        .await
    }

    async fn delete(&self, Deletion { resource, name, even_if_unowned }: &Deletion) -> Call<()> {
        let may_delete = |object: &_| self.observed.owns(object) || *even_if_unowned && owner(object).is_none();
        Objects::new(self.client, resource, &self.key.namespace)
            .delete_if(name, DeleteParams::default(), may_delete)
            .await
    }

    async fn patch_metadata(&self, provisioning: &mut DynamicObject, metadata: serde_json::Value) -> Call<()> {
        let provisionings = Objects::of::<Provisioning>(self.client, &self.key.namespace);
        *provisioning = provisionings.merge_unchanged(&provisioning.metadata, json!({"metadata": metadata})).await?;
        Ok(())
    }

    async fn add_finalizer(&self, provisioning: &mut DynamicObject) -> Call<()> {
        let has_it = provisioning.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER);
        if has_it || provisioning.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let finalizers = [provisioning.finalizers(), &[keys::FINALIZER.into()]].concat();
        self.patch_metadata(provisioning, json!({"finalizers": finalizers})).await
    }

    async fn remove_finalizer(&self, provisioning: &mut DynamicObject) -> Call<()> {
        let others =
            Vec::from_iter(provisioning.finalizers().iter().filter(|finalizer| *finalizer != keys::FINALIZER).cloned());
        if others.len() == provisioning.finalizers().len() {
            return Ok(());
        }
        self.patch_metadata(provisioning, json!({"finalizers": others})).await
    }

    async fn mark_installed(&self, provisioning: &mut DynamicObject, record: &Record) -> Call<()> {
        if provisioning.annotations().contains_key(keys::INSTALLED) {
            return Ok(());
        }
        self.patch_metadata(provisioning, json!({"annotations": {keys::INSTALLED: record.cluster()}})).await
    }
}
