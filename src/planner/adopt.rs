//! Deals with the traces of an install that has no record. Anything doubtful waits: it is never installed over.
//!
//! The Go operator kept no record, so its cluster is adopted if its address map or its Job agrees with the spec. Our own
//! traces mean a lost record. The spec may have changed since, so they are never taken to say what is installed.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

use super::{
    JobState, LEGACY_JOB_NAMESPACE,
    context::Context,
    diff, goal,
    hold::{AdoptionDoubt, Hold},
    is_legacy_job, objects,
};
use crate::{
    crd::{self, InstallerKind},
    domain::{ClusterSpec, Key, Run, Topology, job_name},
    ops::{self, Operation},
    store::{ActiveRun, Record, owner},
};

/// The record of the cluster to adopt, if there is one.
pub fn find(cx: &Context, spec: &ClusterSpec) -> Result<Option<Record>, Hold> {
    let (cluster, kind) = (&spec.settings.name, spec.settings.installer);
    // An import goes by the hosts, so our own traces mislead it in nothing.
    if !cx.imports() {
        require_no_own_traces(cx)?;
    } else if last_lost_run(cx, &Record::default()) > 0 {
        return Ok(None);
    }
    let job = legacy_job(cx, cluster, kind)?;
    let map =
        cx.snapshot.address_map.as_ref().filter(|map| kind == InstallerKind::Kud && owner(&map.metadata).is_none());
    if job.is_none() && map.is_none() {
        return Ok(None);
    }
    let topology = as_specified(cx, spec)?;
    let state = job.map(JobState::of);
    if let Some(map) = map {
        let differences = differences(&map.data.clone().unwrap_or_default(), &objects::address_map(&topology));
        if !differences.is_empty() {
            return Err(AdoptionDoubt::Differs { cluster: cluster.clone(), differences }.into());
        }
    } else if let Some(job) =
        job.filter(|job| matches!(state, Some(JobState::Succeeded(_))) && predates_resource(cx, job))
    {
        // The Go operator left its Jobs behind on delete, so an older one may have installed other machines.
        return Err(AdoptionDoubt::OldJob { cluster: cluster.clone(), job: Key::of(job) }.into());
    }

    let operation = Operation::from(ops::Install {});
    let run = Run {
        number: 1,
        job: job.map_or_else(|| Key::new(LEGACY_JOB_NAMESPACE, job_name(kind, cluster, 1)), Key::of),
        title: format!("{} (adopted)", operation.title(&topology)),
        started: job.and_then(|job| job.metadata.creation_timestamp.clone()).unwrap_or_else(|| cx.now()),
        adopted: true,
    };
    let mut record = Record::default();
    record.cluster.installed = map.is_some();
    record.cluster.topology = topology.clone();
    record.cluster.topology.members.retain(|_| map.is_some());
    let (targets, fingerprint) = (Vec::new(), cx.fingerprint.clone());
    let active = ActiveRun {
        run,
        operation,
        topology,
        targets,
        former_key: None,
        fingerprint,
        launched: true,
        failure: None,
        request: None,
        retry: None,
    };
    match map.is_some() && state != Some(JobState::Unfinished) {
        true => record.remember(active.into_past(cx.now())),
        false => record.change = Some(active),
    }
    Ok(Some(record))
}

/// What shows that this operator has run an installer for this resource, though no record says so.
pub fn own_trace(cx: &Context) -> Option<String> {
    let snapshot = cx.snapshot;
    let map =
        snapshot.address_map.iter().filter(|map| snapshot.owns(&map.metadata)).map(|map| ("ConfigMap", map.name_any()));
    let secret =
        snapshot.own_kubeconfig().filter(|_| snapshot.has_kubeconfig()).map(|secret| ("Secret", secret.name_any()));
    // The garbage collector is about to take the Job of an earlier resource of this name.
    let jobs =
        snapshot.jobs.iter().filter(|job| snapshot.owns(&job.metadata) && job.metadata.deletion_timestamp.is_none());
    map.chain(secret).chain(jobs.map(|job| ("Job", job.name_any()))).next().map(|(kind, name)| format!("{kind} {name}"))
}

/// The number of the last run of a record that was lost, or 0. Its Jobs are still there, and new ones need other names.
pub fn last_lost_run(cx: &Context, record: &Record) -> i32 {
    let runs = crd::items(&cx.snapshot.provisioning.data["status"]["runs"]).iter();
    let numbers = runs.filter_map(|run| run["number"].as_i64()?.try_into().ok());
    numbers.filter(|_| cx.imports() && record.runs().is_empty()).max().unwrap_or(0)
}

fn require_no_own_traces(cx: &Context) -> Result<(), AdoptionDoubt> {
    own_trace(cx).map_or(Ok(()), |trace| Err(AdoptionDoubt::RecordLost { name: cx.key.name.clone(), trace }))
}

/// The cluster as the spec has it, which is all that is known of one that the Go operator installed.
fn as_specified(cx: &Context, spec: &ClusterSpec) -> Result<Topology, Hold> {
    let cluster = spec.settings.name.clone();
    if !spec.pools.is_empty() {
        return Err(AdoptionDoubt::Pools(cluster).into());
    }
    if spec.picks_subnet {
        return Err(AdoptionDoubt::AutoSubnet(cluster).into());
    }
    cx.require_not_suspended("adopt the cluster")?;
    let goal = goal::build(cx, &Record::default(), spec, &[], &HashSet::new())?;
    Hold::worst_of(goal.unresolved).map_or_else(|| Ok(diff::as_installed(&goal.topology)), Err)
}

/// The Go operator's Job for this cluster, preferring one that still runs.
fn legacy_job<'a>(cx: &Context<'a>, cluster: &str, kind: InstallerKind) -> Result<Option<&'a Job>, Hold> {
    let mut found = Vec::new();
    for job in &cx.snapshot.jobs {
        let (key, is_legacy) = (Key::of(job), kind == InstallerKind::Kud && is_legacy_job(&job.metadata, cluster));
        if (is_legacy || cx.snapshot.owns(&job.metadata)) && job.metadata.deletion_timestamp.is_some() {
            return Err(Hold::JobBeingDeleted(key));
        } else if is_legacy {
            found.push(job);
        } else if key.namespace == cx.key.namespace {
            return Err(Hold::NameTaken { kind: "Job".into(), name: key.name });
        }
    }
    Ok(found.into_iter().max_by_key(|job| JobState::of(job) == JobState::Unfinished))
}

fn predates_resource(cx: &Context, job: &Job) -> bool {
    let ours = &cx.snapshot.provisioning.metadata.creation_timestamp;
    ours.is_none() || job.metadata.creation_timestamp < *ours
}

/// Whether the address map is the Go operator's, for the cluster that we have adopted.
pub fn may_take_address_map(cx: &Context, record: &Record) -> bool {
    let is_unowned = cx.snapshot.address_map.as_ref().is_some_and(|map| owner(&map.metadata).is_none());
    is_unowned && record.runs().iter().any(|run| run.adopted)
}

fn differences(stored: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> Vec<String> {
    let changed = wanted.iter().filter_map(|(key, address)| match stored.get(key) {
        Some(same) if same == address => None,
        Some(other) => Some(format!("{key} is {other:?} there and {address} now")),
        None => Some(format!("{key} is not in it")),
    });
    let extra = stored.keys().filter(|key| !wanted.contains_key(*key)).map(|key| format!("{key} is not in the spec"));
    changed.chain(extra).collect()
}
