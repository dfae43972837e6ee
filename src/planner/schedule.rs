//! Chooses the one Job that may run: the change lane's if it has one, and otherwise the most urgent maintenance.

use super::{
    context::Context,
    hold::Hold,
    lanes::{self, Progress},
    launch::{self, Launched},
    proposal::{Conclusion, Next, Outcome, Proposal, Step},
    retry, rules, situation,
    warnings::Warning,
};
use crate::{
    domain::Topology,
    ops::{self, Lane, Operation},
    store::Record,
};

pub fn pick(cx: &Context, Proposal { record, next, machines, notes }: Proposal) -> Outcome {
    let record = give_way(cx, record, matches!(&next, Next::Run(step) if step.operation.traits().lane == Lane::Change));
    let waiting = |record, conclusion| Outcome { record, conclusion, launch: None, machines, notes };
    let outcome = match (next, &record.maintenance) {
        (Next::Conclude(conclusion), _) => waiting(record, conclusion),
        (Next::Run(_), Some(active)) => {
            let conclusion = match active.failure {
                Some(_) => Hold::JobStopping { job: active.run.job.name.clone() }.into(),
                None => lanes::running(active, true),
            };
            waiting(record, conclusion)
        }
        (Next::Run(step), None) => match launch::prepare(cx, &record, *step) {
            Ok(launched) => {
                let conclusion = lanes::running(&launched.run, false);
                return start(cx, waiting(record, conclusion), launched);
            }
            Err(hold) => waiting(record, hold.into()),
        },
    };
    maintain(cx, outcome)
}

fn start(cx: &Context, mut outcome: Outcome, Launched { run, job_spec, claims, forgotten_keys }: Launched) -> Outcome {
    let record = &mut outcome.record;
    if !record.cluster.installed {
        record.cluster.topology.settings = run.topology.settings.clone();
        // A restored cluster has its backup's id, which does not make the record another resource's.
        record.heir =
            cx.resource_id().filter(|_| matches!(run.operation, Operation::Restore(_))).or(record.heir.take());
    }
    record.cluster.host_keys.retain(|mac, _| !forgotten_keys.contains(mac));
    record.reserved.retain(|reserved| run.topology.member(&reserved.name).is_none());
    let lane = run.lane();
    *record.lane_mut(lane) = Some(run);
    outcome.machines.claims.extend(claims);
    Outcome { launch: Some(job_spec), ..outcome }
}

/// Stops a maintenance Job that cannot start, once it is in the way of a change or of urgent work, or is no longer wanted.
fn give_way(cx: &Context, record: Record, change_waits: bool) -> Record {
    let Some(active) = record.maintenance.as_ref().filter(|_| !cx.policy.is_suspended) else { return record };
    let Progress::Stuck(cause) = lanes::progress(cx, &record, active) else { return record };
    let is_superseded = cx.is_edited_since(active)
        || retry::is_requested(cx, &active.run)
        || !active.operation.is_still_wanted(&situation::of(cx, &record));
    let urgent_waits = !active.operation.is_urgent()
        && due(cx, &record, Lane::Maintenance).iter().any(|operation| operation.is_urgent());
    match change_waits || urgent_waits || is_superseded {
        true => lanes::stop(cx, record, Lane::Maintenance, lanes::stopped_before_start(&cause)),
        false => record,
    }
}

/// Starts the first maintenance that can start. One that cannot is a warning, and holds up no other.
fn maintain(cx: &Context, mut outcome: Outcome) -> Outcome {
    let record = &outcome.record;
    if let Some(active) = &record.maintenance
        && let Progress::Stuck(cause) = lanes::progress(cx, record, active)
    {
        outcome.notes.warnings.push(Warning::MaintenanceStuck { job: active.run.job.name.clone(), cause });
    }
    let is_idle = record.active_runs().all(|active| matches!(lanes::progress(cx, record, active), Progress::Failed(_)));
    // A plan that is about to go on must not be overtaken.
    let is_passing = outcome.conclusion == Conclusion::Held(Hold::Recording);
    if !is_idle || is_passing || !record.cluster.installed || cx.is_deleting() || cx.has_inherited(record) {
        return outcome;
    }
    let mut due = due(cx, record, Lane::Maintenance);
    if let Some(run) = retry::refused_login(cx, record) {
        let mut paused = due.extract_if(.., |operation| !operation.ignores_refused_logins());
        let warning =
            |first: Operation| Warning::LoginPaused { operation: first.traits().name, job: run.job.name.clone() };
        outcome.notes.warnings.extend(paused.next().map(warning));
        paused.for_each(drop);
    }
    for operation in due {
        let name = operation.traits().name;
        let step =
            rules::require_capability(&operation, &record.cluster.topology).map(|()| as_it_is(cx, record, operation));
        match step.map_err(Hold::from).and_then(|step| launch::prepare(cx, record, step)) {
            Ok(launched) => return start(cx, outcome, launched),
            Err(hold) => {
                outcome.notes.warnings.push(Warning::MaintenanceWaits { operation: name, hold: Box::new(hold) })
            }
        }
    }
    outcome
}

/// A maintenance run that a change waits for, or why it is not tried again yet.
pub fn unless_failing(cx: &Context, record: &Record, step: Step, way_out: &'static str) -> Next {
    let last = record.past_runs(step.operation.traits().name).next_back();
    match last.and_then(|past| Some((past, past.error.clone()?))).filter(|(past, _)| !situation::may_retry(cx, past)) {
        Some((past, message)) => {
            let (name, job, title) = (cx.key.name.clone(), past.run.job.name.clone(), past.run.title.clone());
            Next::Conclude(Hold::PrerequisiteFailed { name, job, title, message, way_out }.into())
        }
        None => Next::Run(step.into()),
    }
}

/// The operations of this lane that say they are due, the most urgent first.
pub fn due(cx: &Context, record: &Record, lane: Lane) -> Vec<Operation> {
    ops::due(&situation::of(cx, record)).filter(|operation| operation.traits().lane == lane).collect()
}

/// An operation on the cluster as the record has it, with the spec's login, which may be newer, and with the spec's
/// variables if it is to apply them.
pub fn as_it_is(cx: &Context, record: &Record, operation: Operation) -> Step {
    let mut topology: Topology = record.cluster.topology.clone();
    if let Ok(spec) = &cx.spec {
        topology.settings.ssh = spec.settings.ssh.clone();
        if operation.applies_vars() {
            topology.settings.vars.clone_from(&spec.settings.vars);
        }
    }
    if let Operation::Download(download) = &operation {
        topology.settings.version = Some(download.to);
    }
    Step { operation, topology }
}
