//! One cluster's side of its class: which revision it goes by, when it takes the next, and how it fares with that.
//!
//! `rollout.rs` is the other side. It only says whose turn it is, and learns the rest from the clusters' status.

use kube::api::DynamicObject;

use super::{
    child, cloud_provider,
    context::Context,
    lanes::{self, Progress},
    proposal::{Conclusion, Outcome},
    remediation, retry,
    warnings::Warning,
    window,
};
use crate::{
    crd::{ClassStage, ClassStatus},
    domain::{
        Adopted, Class, ClusterSpec, Health, NodeName, Version,
        class::{class_name, merge, version_of},
    },
    ops::{Lane, Operation},
    store::Record,
    text::list,
};

/// What a Provisioning's spec was merged with.
#[derive(Clone, Debug)]
pub struct Inheritance {
    pub name: String,
    /// The spec as it is written.
    pub own: serde_json::Value,
    /// The class as it is now, or why it cannot be used.
    pub live: Result<Class, String>,
    /// `None` if the cluster has no revision of this class, and none can be had.
    pub adopted: Option<Adopted>,
}

/// Replaces a Provisioning's spec with the merged one, if it has a class.
pub fn inherit(
    provisioning: &mut DynamicObject,
    record: Option<&Record>,
    class: Option<&DynamicObject>,
) -> Option<Inheritance> {
    let name = class_name(provisioning)?.to_owned();
    let live = match class.map(Class::parse) {
        Some(parsed) => parsed.map_err(|cause| format!("the ProvisioningClass {name} is invalid: {cause}")),
        None => Err(format!("there is no ProvisioningClass {name} in this namespace; create it")),
    };
    let recorded = record.and_then(|record| record.class.as_ref());
    let adopted = recorded.filter(|adopted| adopted.name == name).cloned();
    let adopted = adopted.or_else(|| Some(Adopted::settled(&name, live.as_ref().ok()?.newest.clone())));
    let own = provisioning.data["spec"].clone();
    // With a mistyped name the spec is invalid, and backups and renewals go on as the former class had them.
    if let Some(adopted) = adopted.as_ref().or(recorded) {
        provisioning.data["spec"] = merge(&own, &adopted.revision.defaults, record.and_then(reached_version));
    }
    Some(Inheritance { name, own, live, adopted })
}

fn reached_version(record: &Record) -> Option<Version> {
    let begun = record.change.iter().filter(|run| run.may_have_changed_hosts());
    let begun = begun.filter_map(|run| if let Operation::Upgrade(it) = &run.operation { Some(it.to) } else { None });
    let installed = record.cluster.topology.settings.version.filter(|_| record.cluster.installed);
    begun.chain(record.cluster.upgrading_to).chain(installed).max()
}

/// Why a spec that names a class is not whole.
pub fn lack(provisioning: &DynamicObject, inheritance: Option<&Inheritance>) -> Option<String> {
    let name = class_name(provisioning)?;
    match inheritance {
        Some(Inheritance { adopted: Some(_), .. }) => None,
        Some(Inheritance { live: Err(cause), .. }) => Some(format!("spec.class: {cause}")),
        Some(_) | None => Some(format!("spec.class: the ProvisioningClass {name} has not been read")),
    }
}

/// The class, if it has another revision and it is this cluster's turn. One that is not installed needs no turn.
fn offer<'a>(cx: &Context<'a>, record: &Record) -> Option<&'a Class> {
    let Inheritance { live, adopted, .. } = cx.snapshot.class.as_ref()?;
    let class = live.as_ref().ok().filter(|it| adopted.as_ref().is_some_and(|own| own.revision != it.newest))?;
    (!cx.is_deleting() && (!record.cluster.installed || class.admits(&cx.key.name))).then_some(class)
}

/// The spec that the offer would give.
pub fn upcoming_spec(cx: &Context, record: &Record) -> Option<ClusterSpec> {
    let (class, mut provisioning) = (offer(cx, record)?, cx.snapshot.provisioning.clone());
    provisioning.data["spec"] =
        merge(&cx.snapshot.class.as_ref()?.own, &class.newest.defaults, reached_version(record));
    ClusterSpec::parse(&provisioning).ok()
}

/// When the window of the offered revision opens, if it is closed.
fn closed_until(cx: &Context, record: &Record) -> Option<i64> {
    window::closed_until(cx, &upcoming_spec(cx, record).filter(|_| record.cluster.installed)?)
}

fn awaits_retry(cx: &Context, record: &Record) -> bool {
    let run = record.change.as_ref();
    run.is_some_and(|run| run.failure.is_some() && retry::planned(run).is_none() && !retry::is_requested(cx, &run.run))
}

/// Why an offer is not taken yet. A new spec would supersede a failed run, and so repeat it unasked.
fn hindrance(cx: &Context, record: &Record) -> Option<String> {
    match &record.change {
        // Only its own `suspend` counts, or a class that has set it could never lift it.
        _ if cx.snapshot.class.as_ref()?.own["suspend"] == true => Some("spec.suspend to be lifted".into()),
        Some(run) if run.failure.is_none() && !lanes::is_stuck(cx, record, run) => {
            Some(format!("Job {} to end", run.run.job.name))
        }
        _ if awaits_retry(cx, record) => {
            Some(format!("`bpa retry {}`, since its failed run may have changed a host", cx.key.name))
        }
        // What has failed is mended at once.
        _ if record.class.as_ref().is_some_and(|adopted| adopted.stage == ClassStage::Failed) => None,
        _ => closed_until(cx, record).map(|at| format!("its window, which opens at {}", window::date(at))),
    }
}

/// Notes the revision in the record. Returns whether that is now another than the spec was merged with, in which case
/// this plan may only record it.
pub fn adopt(cx: &Context, record: &mut Record) -> bool {
    let Some(inheritance) = &cx.snapshot.class else {
        record.class = None;
        return false;
    };
    record.class = inheritance.adopted.clone().or(record.class.take());
    let Some(class) = offer(cx, record).filter(|_| hindrance(cx, record).is_none()) else { return false };
    let mut next = Adopted::settled(&inheritance.name, class.newest.clone());
    if record.cluster.installed {
        // After a restart, the nodes that are down already are not known at once.
        if cx.snapshot.health.is_none() && matches!(cx.kubeconfig, Some(Ok(_))) {
            return false;
        }
        let unproved = record.class.take().filter(|former| former.stage != ClassStage::Settled);
        next.excused = unproved.map_or_else(|| unready(cx, record).cloned().collect(), |former| former.excused);
        (next.stage, next.rolled_out) = (ClassStage::Updating, true);
    }
    // While it stands, an upgrade counts as begun, and no revision could take its version back.
    if let Some(Progress::Stuck(cause)) = record.change.as_ref().map(|run| lanes::progress(cx, record, run)) {
        *record = lanes::stop(cx, record.clone(), Lane::Change, lanes::stopped_before_start(&cause));
    }
    record.class = Some(next);
    true
}

fn unready<'a>(cx: &Context, record: &'a Record) -> impl Iterator<Item = &'a NodeName> {
    let names = record.cluster.topology.members.iter().map(|member| &member.name);
    names.filter(|name| remediation::is_ready(cx, name) == Some(false))
}

fn sickness(cx: &Context, record: &Record, adopted: &Adopted) -> Option<String> {
    let names = list(unready(cx, record).filter(|name| !adopted.excused.contains(name)), ", ");
    match &cx.snapshot.health {
        Some(Health::Unreachable(_)) => Some("its API cannot be reached".into()),
        _ => (!names.is_empty()).then(|| format!("not Ready: {names}")),
    }
}

/// When the soak ends. Without its class, nobody knows how long that is.
fn soak_end(cx: &Context, adopted: &Adopted) -> Option<i64> {
    let class = cx.snapshot.class.as_ref()?.live.as_ref().ok()?;
    Some(adopted.healthy_since?.saturating_add(class.soak_seconds))
}

/// Moves a revision that is on trial through its stages. Each sickness starts the soak again.
pub fn judge(cx: &Context, mut outcome: Outcome) -> Outcome {
    let record = &outcome.record;
    let Some(mut adopted) = record.class.clone().filter(|it| it.stage != ClassStage::Settled) else { return outcome };
    let conclusion = child::gate(cx, record, cloud_provider::gate(cx, record, outcome.conclusion.clone()));
    let is_seen = matches!(cx.snapshot.health, Some(Health::Nodes(_) | Health::Unreachable(_)))
        || !matches!(cx.kubeconfig, Some(Ok(_)));
    // A run that has failed is tried again and again if it changed nothing. That is no recovery until it succeeds.
    let is_retrying = adopted.stage == ClassStage::Failed && conclusion != Conclusion::Installed;
    (adopted.stage, adopted.healthy_since) = match conclusion {
        _ if conclusion.reason().is_stalled() || is_retrying => (ClassStage::Failed, None),
        Conclusion::Installed if !is_seen => return outcome,
        Conclusion::Installed if sickness(cx, record, &adopted).is_some() => (ClassStage::Failed, None),
        Conclusion::Installed => (ClassStage::Soaking, adopted.healthy_since.or(Some(cx.scope.now))),
        Conclusion::Running { .. } | Conclusion::Deleted | Conclusion::Held(_) => (ClassStage::Updating, None),
    };
    if soak_end(cx, &adopted).is_some_and(|at| at <= cx.scope.now) {
        adopted = Adopted { rolled_out: true, ..Adopted::settled(&adopted.name, adopted.revision) };
    }
    outcome.record.class = Some(adopted);
    outcome
}

/// It says nothing of a newer revision before this cluster's turn, or every edit would rewrite every status.
pub fn status(cx: &Context, record: &Record) -> Option<ClassStatus> {
    let adopted = record.class.as_ref()?;
    let offered = offer(cx, record).filter(|class| class.newest != adopted.revision);
    let waiting = offered.and_then(|class| Some((&class.newest.revision, hindrance(cx, record)?)));
    let message = match (waiting, adopted.stage) {
        (Some((next, awaited)), _) => Some(format!("revision {next} waits for {awaited}")),
        (None, ClassStage::Soaking) => soak_end(cx, adopted).map(|at| format!("it soaks until {}", window::date(at))),
        (None, ClassStage::Failed) => sickness(cx, record, adopted),
        (None, ClassStage::Settled) => kept_version(cx, record).map(|warning| warning.to_string()),
        (None, ClassStage::Updating) => None,
    };
    let (name, revision) = (adopted.name.clone(), adopted.revision.revision.clone());
    let awaits_retry = offered.is_some() && awaits_retry(cx, record);
    Some(ClassStatus { name, revision, stage: adopted.stage, rolled_out: adopted.rolled_out, awaits_retry, message })
}

fn kept_version(cx: &Context, record: &Record) -> Option<Warning> {
    let Inheritance { own, adopted, .. } = cx.snapshot.class.as_ref()?;
    let (asked, reached) = version_of(&adopted.as_ref()?.revision.defaults).zip(reached_version(record))?;
    (asked < reached && own["kubernetesVersion"].is_null()).then_some(Warning::NotDowngraded { asked, reached })
}

pub fn warnings(cx: &Context, record: &Record) -> Vec<Warning> {
    let Some(Inheritance { live, adopted: Some(_), .. }) = &cx.snapshot.class else { return Vec::new() };
    live.as_ref().err().cloned().map(Warning::ClassLost).into_iter().chain(kept_version(cx, record)).collect()
}

pub fn deadlines(cx: &Context, record: &Record) -> impl Iterator<Item = i64> {
    let soak = record.class.as_ref().and_then(|adopted| soak_end(cx, adopted));
    soak.into_iter().chain(closed_until(cx, record)).filter(|&at| at > cx.scope.now)
}
