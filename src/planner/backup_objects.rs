//! Keeps the ClusterBackups in line with the store, and tells each request how it stands.

use std::collections::HashSet;

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde::Serialize;
use serde_json::json;

use super::{
    Decision, Deletion, backups,
    conditions::Conditions,
    context::Context,
    objects::{Object, ObjectBuilder},
};
use crate::{
    crd::{
        self, BackupPhase, ClusterBackup, ClusterBackupStatus, ClusterRestore, ClusterRestoreStatus, Reason,
        RestorePhase, StoredBackup, keys,
    },
    domain::{Catalog, Ticket},
    ops::{Lane, Operation, backup},
    store::Record,
};

const STORED: &str = "it is proved and stored";

/// What the planner is shown of a Provisioning's ClusterBackups and ClusterRestores.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// The ClusterBackups that describe no stored backup yet.
    pub requests: Vec<DynamicObject>,
    /// The ClusterRestores that are not Completed.
    pub restores: Vec<DynamicObject>,
    /// The other ClusterBackups. They are read only for a restore, or for a Job's catalog.
    pub stored: Vec<DynamicObject>,
}

impl Found {
    /// The Provisioning that a ClusterBackup or ClusterRestore asks something of, unless that has been done.
    pub fn addressee(object: &DynamicObject) -> Option<&str> {
        let is_done = ["Completed", "Unreadable", "Gone"].iter().any(|phase| object.data["status"]["phase"] == *phase);
        object.data["spec"]["provisioning"].as_str().filter(|_| !is_done)
    }
}

#[derive(Debug, Default)]
pub struct Writes {
    /// These come before the record, which forgets the Job whose catalog they are from.
    pub catalog: Vec<Object>,
    pub pruned: Vec<Deletion>,
    /// These come last. Each is made again from the record if it is lost.
    pub statuses: Vec<Object>,
}

pub fn writes(cx: &Context, record: &Record, decision: &Decision) -> Writes {
    let finished = cx.stored().maintenance.as_ref().filter(|active| {
        record.last_success(Lane::Maintenance).is_some_and(|past| past.run.number == active.run.number)
    });
    let catalog = finished.and_then(|active| cx.snapshot.result_of(&active.run.job)?.catalog);
    let mut writes = catalog.map(|catalog| follow(cx, record, &catalog)).unwrap_or_default();
    let is_written =
        |request: &&DynamicObject| writes.catalog.iter().any(|it| it.body.metadata.name == request.metadata.name);
    let requests = cx.snapshot.backups.requests.iter().filter(|request| !is_written(request));
    let backups = Vec::from_iter(requests.filter_map(|request| pending_backup(cx, record, request)));
    let restores = cx.snapshot.backups.restores.iter().filter_map(|request| restore(cx, record, decision, request));
    writes.statuses = backups.into_iter().chain(restores).collect();
    writes
}

fn follow(cx: &Context, record: &Record, catalog: &Catalog) -> Writes {
    let Found { requests, stored, .. } = &cx.snapshot.backups;
    let status_of = |object: &DynamicObject| crd::read_status::<ClusterBackupStatus>(object);
    let mut writes = Writes::default();
    let mut described = HashSet::new();
    for object in stored {
        let Some(backup) = status_of(object).stored else { continue };
        let (phase, message) = match catalog.backups.iter().any(|it| it.id == backup.id) {
            true => (BackupPhase::Completed, STORED),
            false if catalog.unreadable.contains(&backup.id) => {
                (BackupPhase::Unreadable, "it is damaged, or age-key in the backup Secret no longer opens it")
            }
            false => (BackupPhase::Gone, "the store no longer has it"),
        };
        described.insert(backup.id.clone());
        // One that a person made stays, or Git would make it again and so ask for another backup.
        if phase == BackupPhase::Gone && cx.snapshot.owns(&object.metadata) {
            writes.pruned.push(Deletion {
                resource: ApiResource::erase::<ClusterBackup>(&()),
                name: object.name_any(),
                even_if_unowned: false,
            });
        } else {
            writes.catalog.extend(backup_status(cx, object, phase, message, Some(backup)));
        }
    }
    let mut served = Vec::from_iter(requests.iter().filter(|it| record.cluster.backups.has_served(&Ticket::of(it))));
    for backup in catalog.backups.iter().rev().filter(|it| it.is_well_formed() && !described.contains(&it.id)) {
        let mut object = match served.iter().position(|request| request.metadata.name == backup.requested_as) {
            Some(position) => served.remove(position).clone(),
            None => ObjectBuilder::new(cx, record.cluster_name()).backup(&backup.id).body,
        };
        object.labels_mut().insert(keys::CLUSTER.into(), record.cluster_name().into());
        writes.catalog.extend(backup_status(cx, &object, BackupPhase::Completed, STORED, Some(backup.clone())));
    }
    writes
}

fn pending_backup(cx: &Context, record: &Record, request: &DynamicObject) -> Option<Object> {
    let ticket = Ticket::of(request);
    let running = record
        .live_run()
        .filter(|active| matches!(&active.operation, Operation::Backup(it) if it.ticket() == Some(&ticket)));
    let last = record.past_runs(backup::NAME).next_back();
    let message = match (running, last.and_then(|past| Some((&past.run.job.name, past.error.as_ref()?)))) {
        (Some(active), _) => format!("Job {} is taking it", active.run.job.name),
        _ if record.cluster.backups.has_served(&ticket) => {
            "its Job's report is lost; the next backup describes it".into()
        }
        _ if cx.policy.backup.is_none() => "the Provisioning has no valid spec.backup".into(),
        _ if !record.cluster.installed => "the cluster is not installed".into(),
        _ if backups::policy(cx, record).is_none() => {
            "only a kubeadm cluster that is not being restored is backed up".into()
        }
        (None, Some((job, error))) => format!("Job {job} failed, and is tried again: {error}"),
        (None, None) => "it waits for its turn; if that lasts, the warnings of the Provisioning say why".into(),
    };
    backup_status(
        cx,
        request,
        if running.is_some() { BackupPhase::Running } else { BackupPhase::Pending },
        &message,
        None,
    )
}

fn backup_status(
    cx: &Context,
    object: &DynamicObject,
    phase: BackupPhase,
    message: &str,
    stored: Option<StoredBackup>,
) -> Option<Object> {
    let previous: ClusterBackupStatus = crd::read_status(object);
    let mut conditions = Conditions::new(&previous.conditions, None, cx.now());
    conditions.set("Ready", phase == BackupPhase::Completed, &format!("{phase:?}"), message);
    let status = ClusterBackupStatus { phase: Some(phase), conditions: conditions.into(), stored };
    (status != previous).then(|| with_status::<ClusterBackup>(object, &status))
}

fn restore(cx: &Context, record: &Record, decision: &Decision, request: &DynamicObject) -> Option<Object> {
    let ticket = Ticket::of(request);
    let (phase, message) = match &cx.restore {
        _ if record.cluster.backups.has_served(&ticket) => (RestorePhase::Completed, "the cluster is restored".into()),
        Some(first) if first.ticket != ticket => {
            (RestorePhase::Pending, format!("it waits for ClusterRestore {}", first.ticket.name))
        }
        _ => {
            let phase = match decision.reason {
                Reason::AwaitingApproval => RestorePhase::AwaitingApproval,
                Reason::Installing => RestorePhase::Running,
                reason if reason.is_stalled() => RestorePhase::Failed,
                _ => RestorePhase::Pending,
            };
            (phase, decision.message.clone())
        }
    };
    let previous: ClusterRestoreStatus = crd::read_status(request);
    let mut conditions = Conditions::new(&previous.conditions, None, cx.now());
    conditions.set("Ready", phase == RestorePhase::Completed, &format!("{phase:?}"), &message);
    let status = ClusterRestoreStatus { phase: Some(phase), conditions: conditions.into() };
    (status != previous).then(|| with_status::<ClusterRestore>(request, &status))
}

fn with_status<K: kube::Resource<DynamicType = ()>>(object: &DynamicObject, status: &impl Serialize) -> Object {
    let resource = ApiResource::erase::<K>(&());
    let mut body = DynamicObject { metadata: object.metadata.clone(), ..DynamicObject::new("", &resource) };
    body.data = json!({"spec": object.data["spec"], "status": status});
    Object { resource, body }
}
