//! What operations are shown, so that each can say whether it is due.

use super::{backups, context::Context, remediation, retry, window};
use crate::{
    domain::{Certificates, Health, Ticket, Vars, unhandled},
    installers::can,
    ops::{self, Capability, Lane, Situation},
    store::{PastRun, Record},
};

pub fn may_retry(cx: &Context, past: &PastRun) -> bool {
    retry::is_requested(cx, &past.run) || past.retry.as_ref().is_some_and(|retry| retry::is_due(cx, retry))
}

pub fn of<'a>(cx: &'a Context, record: &'a Record) -> Situation<'a> {
    let history = || record.history_of(Lane::Maintenance);
    let (retriable, waiting): (Vec<_>, Vec<_>) =
        history().filter(|past| past.error.is_some()).partition(|past| may_retry(cx, past));
    let waiting = waiting.into_iter().filter(|past| is_last_of_its_kind(record, past));
    let successes = history().filter(|past| past.error.is_none());
    let is_silent = |name: &str| match &cx.snapshot.health {
        Some(Health::Nodes(nodes)) => nodes.get(name).is_some_and(|node| !node.ready),
        Some(Health::Unreachable(_)) => true,
        Some(Health::AnswersAt(_)) | None => false,
    };
    let members = record.cluster.topology.members.iter().filter(|member| member.has_joined());
    let is_ours = can(record.cluster.topology.settings.installer, Capability::OwnPlaybooks);
    Situation {
        now: cx.scope.now,
        cluster: &record.cluster,
        software: &cx.snapshot.software,
        has_kubeconfig: cx.snapshot.has_kubeconfig(),
        certificates: certificates(cx, record),
        renewal: cx.policy.renewal,
        silent_nodes: members.map(|member| &member.name).filter(|name| is_ours && is_silent(name.as_str())).collect(),
        sees_nodes: matches!(cx.snapshot.health, Some(Health::Nodes(_))),
        upcoming_version: window::upcoming_version(cx, record),
        suspect: remediation::suspect(cx, record),
        wanted_vars: wanted_vars(cx, record),
        addons: cx.addons.as_deref(),
        requests: unhandled(&cx.requests, &record.cluster.handled_requests),
        backup: backups::policy(cx, record),
        backup_ticket: backups::unserved(&cx.snapshot.backups.requests, record).first().map(|it| Ticket::of(it)),
        awaited_backups: cx.awaited_backups.clone(),
        successes: successes
            .filter_map(|past| Some((past.operation.as_deref()?, past.finished.0.as_second())))
            .collect(),
        retriable_jobs: retriable.into_iter().map(|past| past.run.job.name.as_str()).collect(),
        backing_off: waiting.filter_map(|past| past.operation.as_deref()).collect(),
    }
}

pub fn certificates<'a>(cx: &Context, record: &'a Record) -> Certificates<'a> {
    Certificates::new(&record.cluster, cx.kubeconfig_dates)
}

/// The spec's variables, if the cluster's installer can apply them to running nodes.
pub fn wanted_vars<'a>(cx: &'a Context, record: &Record) -> Option<&'a Vars> {
    let can_apply =
        record.cluster.installed && can(record.cluster.topology.settings.installer, Capability::OwnPlaybooks);
    cx.spec.as_ref().ok().filter(|_| can_apply).map(|spec| &spec.settings.vars)
}

fn is_last_of_its_kind(record: &Record, past: &PastRun) -> bool {
    past.operation.as_deref().is_some_and(|name| record.past_runs(name).next_back() == Some(past))
}

/// The failed maintenance runs whose work is still to be done.
pub fn unmended_failures<'a>(cx: &Context, record: &'a Record) -> Vec<&'a PastRun> {
    let failed = record.history_of(Lane::Maintenance).filter(|past| past.error.is_some());
    let mut failed = Vec::from_iter(failed.filter(|past| is_last_of_its_kind(record, past)));
    if !failed.is_empty() {
        let retriable_jobs = failed.iter().map(|past| past.run.job.name.as_str()).collect();
        let situation = Situation { retriable_jobs, backing_off: Vec::new(), ..of(cx, record) };
        let due = Vec::from_iter(ops::due(&situation).map(|operation| operation.traits().name));
        failed.retain(|past| past.operation.as_deref().is_some_and(|name| due.contains(&name)));
    }
    failed
}
