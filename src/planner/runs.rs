//! The first stage: brings the record up to date with its Jobs. This starts and stops nothing.
//!
//! A run is written to the record before its Job is created, and marked `launched` after. So a missing Job is created
//! only if it never existed. One that has vanished may have done anything, and is never run again unasked.

use std::collections::HashSet;

use k8s_openapi::{api::batch::v1::Job, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use serde_json::Value;

use super::{
    JobState, LEGACY_JOB_NAMESPACE, PodFacts, context::Context, following, is_legacy_job, remediation, restore, retry,
    settings, status,
};
use crate::{
    crd::{InstallerKind, items, keys, parsed},
    domain::{Failure, FailureCause, HostResults, Mac, Run, RunResult, Topology, job_name},
    installers::{EXIT_NOTHING_CHANGED, can, installer},
    ops::{Capability, Change, Ending, Lane, Risk},
    store::{ActiveRun, Record},
    text::clip,
};

/// How long the pod's watch may lag behind its Job's failure before we give up on the pod's own account.
const POD_LAG_SECONDS: i64 = 3;

/// What `templates/job/prelude.sh` reports until every host has answered.
const FIRST_STEP: &str = "Checking hosts";

pub struct Absorbed {
    pub record: Record,
    /// The machines that a run has just reset, and that therefore no longer run the cluster.
    pub wiped: HashSet<Mac>,
}

pub fn absorb(cx: &Context, mut record: Record) -> Absorbed {
    let mut wiped = HashSet::new();
    for lane in [Lane::Change, Lane::Maintenance] {
        let Some(mut active) = record.lane_mut(lane).take() else { continue };
        let (job, result) = (job_of(cx, &record, &active.run), cx.snapshot.result_of(&active.run.job));
        if job.is_none() && !active.launched && result.is_none() {
            // Nothing has happened yet, so it is planned again from what is true now.
            continue;
        }
        active.launched = true;
        let is_over = job.is_none_or(|job| JobState::of(job) != JobState::Unfinished);
        let pod = job.and_then(|job| cx.snapshot.pod_of(job));
        let result = result.unwrap_or_default();
        let state = job.filter(|job| has_request_of(job, &active)).map(JobState::of);
        let flaw = matches!(state, Some(JobState::Succeeded(_)))
            .then(|| active.operation.check_result(&result, &active.topology).err())
            .flatten();
        if let (Some(JobState::Succeeded(at)), None) = (state, &flaw) {
            active.failure = None;
            pin_host_keys(&mut record, &active, &result);
            note_certificates(&mut record, &active, &result);
            wiped.extend(succeed(cx, &mut record, active, &result, at));
            continue;
        }
        if active.failure.is_none() && is_over {
            let flaw = flaw.map(|message| Failure { message, at: cx.now(), may_have_changed_hosts: true });
            if let Some(failure) = flaw.or_else(|| failure(cx, job, pod, &active)) {
                pin_host_keys(&mut record, &active, &result);
                note_certificates(&mut record, &active, &result);
                let cause = result.cause.unwrap_or_else(|| FailureCause::of(&failure.message));
                retry::fail(&mut active, failure, cause);
                note_failed_job(&mut record, &active, &result);
            }
        } else if !awaits_boot(cx, &active)
            && let Some(failure) = &mut active.failure
        {
            // The installer may have begun between our decision to stop its Job and the stop.
            failure.may_have_changed_hosts |= pod.is_some_and(|pod| pod.started && !pod.finished);
        }
        match active.failure.is_some() && is_over && lane == Lane::Maintenance {
            true => retire(cx, &mut record, active),
            false => *record.lane_mut(lane) = Some(active),
        }
    }
    forget_deleted_software(cx, &mut record);
    record.bastion.clone_from(&cx.bastion);
    record.mirrors.clone_from(&cx.mirrors);
    record.cluster.follow_requests(cx.requests.clone());
    settings::note_inherited(cx, &mut record);
    restore::expire_approval(cx, &mut record);
    following::observe(cx, &mut record);
    remediation::observe(cx, &mut record);
    record.cluster.kubeconfig_published |= has_lost_kubeconfig(cx, &record);
    Absorbed { record, wiped }
}

/// Whether a run has got no further than waiting for new machines to answer, and so has changed nothing.
pub fn awaits_boot(cx: &Context, active: &ActiveRun) -> bool {
    let step = || cx.snapshot.result_of(&active.run.job)?.report.step;
    active.targets.iter().any(|target| target.booting) && step().as_deref() == Some(FIRST_STEP)
}

/// The run's Job, if one of that name exists and is this cluster's.
pub fn job_of<'a>(cx: &Context<'a>, record: &Record, run: &Run) -> Option<&'a Job> {
    cx.snapshot.job(&run.job).filter(|job| {
        cx.snapshot.owns(&job.metadata)
            || may_be_legacy(cx, record, run) && is_legacy_job(&job.metadata, record.cluster_name())
    })
}

/// Whoever can write a namespace's ConfigMaps can forge a record, so `adopted` is believed only where a kud Job could
/// run anyway, and only of the one name that the Go operator used.
pub fn may_be_legacy(cx: &Context, record: &Record, run: &Run) -> bool {
    run.adopted
        && run.job.name == job_name(InstallerKind::Kud, record.cluster_name(), 1)
        && [LEGACY_JOB_NAMESPACE, &cx.key.namespace].contains(&run.job.namespace.as_str())
        && cx.settings.kud_namespaces.contains(&cx.key.namespace)
}

/// A create that timed out can land after the run has been planned again, and so leave another plan's Job at its name.
fn has_request_of(job: &Job, active: &ActiveRun) -> bool {
    active.request.is_none() || job.annotations().get(keys::REQUEST) == active.request.as_ref()
}

/// When to stop waiting for a failed Job's pod to say why, in Unix seconds. `None` if there is nothing to wait for.
pub fn pod_deadline(cx: &Context, job: &Job) -> Option<i64> {
    let JobState::Failed { at: Some(at), .. } = JobState::of(job) else { return None };
    let deadline = at.0.as_second().saturating_add(POD_LAG_SECONDS);
    (cx.scope.now < deadline && !cx.snapshot.pod_of(job).is_some_and(|pod| pod.finished)).then_some(deadline)
}

/// Why a run whose Job is over has not succeeded. `None` while its pod may still tell.
fn failure(cx: &Context, job: Option<&Job>, pod: Option<&PodFacts>, active: &ActiveRun) -> Option<Failure> {
    let exit = pod.and_then(|pod| pod.exit.as_ref());
    let (at, message) = match job.map(JobState::of) {
        _ if job.is_some_and(|job| pod_deadline(cx, job).is_some()) => return None,
        Some(JobState::Failed { at, .. }) if job.is_some_and(|job| has_reason(job, "DeadlineExceeded")) => {
            (at, "it had not ended by its deadline, so it was taken to be hung and was stopped".into())
        }
        Some(JobState::Failed { at, message }) => {
            let message = match (exit, pod.and_then(|pod| pod.trouble.as_ref())) {
                (Some(exit), _) if !exit.message.trim().is_empty() => {
                    format!(
                        "{} (exit code {})",
                        clip(&exit.message.trim().replace("\nhost ", "; host "), 1000),
                        exit.code
                    )
                }
                (_, Some(trouble)) => trouble.clone(),
                (Some(exit), None) => format!("the installer ended with exit code {} ({})", exit.code, exit.reason),
                (None, None) if pod.is_none() && job.is_some_and(|job| has_reason(job, "BackoffLimitExceeded")) => {
                    "its pod has gone without a result, as when it is deleted or evicted".into()
                }
                (None, None) => clip(&message, 500),
            };
            (at, message)
        }
        Some(JobState::Succeeded(_) | JobState::Unfinished) => {
            (None, "the Job of that name was made for another plan, so the state of the hosts is unknown".into())
        }
        None => {
            (None, "the Job was deleted before its result was recorded, so the state of the hosts is unknown".into())
        }
    };
    let changed_nothing =
        active.operation.traits().risk == Risk::ReadOnly || exit.is_some_and(|exit| exit.code == EXIT_NOTHING_CHANGED);
    Some(Failure { message, at: at.unwrap_or_else(|| cx.now()), may_have_changed_hosts: !changed_nothing })
}

fn has_reason(job: &Job, reason: &str) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.reason.as_deref() == Some(reason))
}

/// The first key that a machine shows is the one that it must keep.
fn pin_host_keys(record: &mut Record, active: &ActiveRun, result: &RunResult) {
    for target in &active.targets {
        if let Some(keys) = result.report.host_keys.get(&target.mac) {
            record.cluster.host_keys.entry(target.mac).or_insert_with(|| keys.clone());
        }
    }
}

fn note_certificates(record: &mut Record, active: &ActiveRun, result: &RunResult) {
    let reports = active.targets.iter().filter_map(|target| result.reports.get_key_value(&target.name));
    record.cluster.certificates.extend(reports.map(|(name, report)| (name.clone(), report.certificates.clone())));
}

/// Notes what a run may have given the nodes that it set up. Only a reconfiguration changes the recorded variables.
fn note_settings(record: &mut Record, active: &ActiveRun) {
    let Topology { settings, members } = &active.topology;
    match active.operation.change().filter(|_| can(settings.installer, Capability::OwnPlaybooks)) {
        Some(Change::Install) => record.cluster.note_joining(members.iter(), &settings.vars),
        Some(Change::Add { nodes }) => {
            record.cluster.note_joining(members.iter().filter(|member| nodes.contains(&member.name)), &settings.vars);
        }
        Some(Change::Upgrade) => record.cluster.note_upgrade(&settings.vars),
        Some(Change::Remove { .. } | Change::Roles { .. } | Change::Reset) | None => {}
    }
}

fn ending<'a>(active: &'a ActiveRun, result: &'a RunResult) -> Ending<'a> {
    let ActiveRun { run, topology, targets, failure, .. } = active;
    Ending { job: &run.job.name, started: &run.started, topology, targets, failure: failure.as_ref(), result }
}

pub fn note_failed_job(record: &mut Record, active: &ActiveRun, result: &RunResult) {
    active.operation.on_failed_job(&mut record.cluster, &ending(active, result));
}

/// Returns the machines that the run has reset.
fn succeed(cx: &Context, record: &mut Record, active: ActiveRun, result: &RunResult, at: Option<Time>) -> Vec<Mac> {
    let before = record.cluster.topology.clone();
    note_settings(record, &active);
    if !record.cluster.installed && active.lane() == Lane::Change {
        // What a new cluster's resource asks for was meant for an earlier one.
        cx.requests.iter().for_each(|(name, value)| record.cluster.note_handled(name, value));
        record.awaits_first_addons = cx.addons.as_ref().is_some_and(|addons| !addons.is_empty());
    }
    if let Some(value) = active.operation.request() {
        record.cluster.note_handled(active.operation.traits().name, value);
    }
    active.operation.on_success(&mut record.cluster, &ending(&active, result));
    let settings = &mut record.cluster.topology.settings;
    if active.operation.change().is_some_and(|change| !installer(settings.installer).applies_vars(change)) {
        settings.vars = before.settings.vars;
    }
    record.cluster.tidy_settings();
    record.cluster.kubeconfig_published |= cx.snapshot.has_kubeconfig();

    let members = HashSet::<Mac>::from_iter(record.cluster.topology.members.iter().map(|member| member.mac));
    let left = before.members.iter().map(|member| member.mac).filter(|mac| !members.contains(mac));
    let (wiped, untouched): (Vec<Mac>, Vec<Mac>) =
        left.partition(|&mac| active.targets.iter().any(|target| target.mac == mac));
    // A pool's host that left untouched is released in this very plan, while it is still known to run the cluster.
    record.pool_machines.retain(|machine| machine.place.is_ours_to_make() || !untouched.contains(&machine.mac));
    record.remember(active.into_past(at.unwrap_or_else(|| cx.now())));
    wiped
}

/// Moves a failed run to the history, and notes in the record whatever it may have left half-done.
pub fn retire(cx: &Context, record: &mut Record, active: ActiveRun) {
    let result = cx.snapshot.result_of(&active.run.job).unwrap_or_default();
    let result = RunResult { hosts: host_results(cx, record, &active.run), ..result };
    let ending = ending(&active, &result);
    if ending.may_have_changed_hosts() {
        note_settings(record, &active);
    }
    active.operation.on_failure(&mut record.cluster, &ending);
    record.remember(active.into_past(cx.now()));
}

/// From the result file. A Software Job of the first release has them as JSON in its termination message instead.
fn host_results(cx: &Context, record: &Record, run: &Run) -> HostResults {
    let reported = cx.snapshot.result_of(&run.job).map(|result| result.hosts).filter(|hosts| !hosts.is_empty());
    reported.unwrap_or_else(|| {
        let exit = job_of(cx, record, run).and_then(|job| cx.snapshot.pod_of(job)?.exit.as_ref());
        let outcome: Value = exit.and_then(|exit| serde_json::from_str(&exit.message).ok()).unwrap_or_default();
        let succeeded = items(&outcome["ok"]).iter().filter_map(|node| Some((parsed(node)?, None)));
        let failed = outcome["failed"].as_object().into_iter().flatten();
        succeeded.chain(failed.filter_map(|(node, why)| Some((node.parse().ok()?, Some(parsed(why)?))))).collect()
    })
}

/// The first release's records do not say that a kubeconfig was published. The last status does, and so does a cluster
/// that cannot be Ready without one.
fn has_lost_kubeconfig(cx: &Context, record: &Record) -> bool {
    let needs_one = record.cluster.topology.settings.cloud_provider.is_some()
        || cx.spec.as_ref().is_ok_and(|spec| spec.wants_operator);
    let is_lost =
        !cx.snapshot.has_kubeconfig() && status::had_kubeconfig(cx) || cx.snapshot.kubeconfig.is_none() && needs_one;
    record.cluster.installed && !cx.is_deleting() && is_lost
}

/// A Software that is deleted and made again is installed again.
fn forget_deleted_software(cx: &Context, record: &mut Record) {
    record.cluster.software.retain(|name, _| cx.snapshot.software.iter().any(|software| software.name_any() == *name));
}
