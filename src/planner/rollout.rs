//! A class's side of a rollout: whose turn it is, from what each cluster's status says. It changes no cluster.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::DynamicObject, core::SelectorExt};

use super::conditions::Conditions;
use crate::{
    crd::{
        self, ClassStage, ClassStatus, HealthSummary, ProvisioningClassStatus, Reason, Revision, RolloutPhase, Status,
    },
    domain::{
        Class, Version,
        class::{class_name, version_of},
    },
    text::list,
};

const MAX_SKIPPED: usize = 100;

/// An installed cluster of the class.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscriber {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub revision: String,
    pub stage: ClassStage,
    pub rolled_out: bool,
    pub awaits_retry: bool,
    /// The Kubernetes that it runs, unless its own spec decides that.
    pub version: Option<Version>,
    /// Why it cannot take a revision now.
    pub excuse: Option<&'static str>,
}

impl Subscriber {
    /// `None` for a cluster that takes no part, since it gets the newest revision anyway or is on its way out.
    pub fn of(provisioning: &DynamicObject) -> Option<Self> {
        let name = class_name(provisioning).filter(|_| provisioning.metadata.deletion_timestamp.is_none())?;
        let Status { released, added } = crd::read_status(provisioning);
        let (class, health) = added.class.filter(|class| class.name == name).zip(added.health)?;
        let is_master = |roles: &[String]| roles.iter().any(|role| role == "master");
        let lacks_master = released.nodes.iter().any(|node| node.ready == Some(false) && is_master(&node.roles));
        let excuse = match released.reason() {
            _ if provisioning.data["spec"]["suspend"] == true => Some("it is suspended"),
            Some(Reason::Moving | Reason::RecordUnavailable) => Some("it is being moved, or has lost its record"),
            // Whatever ails it may be what the next revision mends.
            _ if class.stage != ClassStage::Settled => None,
            _ if health == HealthSummary::Unreachable => Some("it is offline"),
            _ if lacks_master => Some("a master is not ready"),
            Some(Reason::Installed | Reason::Suspended) => None,
            _ => Some("it is not Ready, because of a change of its own"),
        };
        let (name, labels) = (provisioning.name_any(), provisioning.labels().clone());
        let version = added.kubernetes_version.and_then(|version| version.parse().ok());
        let version = version.filter(|_| provisioning.data["spec"]["kubernetesVersion"].is_null());
        let ClassStatus { revision, stage, rolled_out, awaits_retry, .. } = class;
        Some(Self { name, labels, revision, stage, rolled_out, awaits_retry, version, excuse })
    }

    fn is_canary_of(&self, class: &Class) -> bool {
        class.canaries.as_ref().is_some_and(|canaries| canaries.matches(&self.labels))
    }

    fn excuse_from(&self, revision: &Revision) -> Option<&'static str> {
        let versions = self.version.zip(version_of(&revision.defaults));
        let is_too_old = versions.is_some_and(|(runs, asked)| runs.skips_minor_to(asked));
        let too_old = "it would skip a minor version; set its own kubernetesVersion to each one between";
        self.excuse.or((is_too_old && self.revision != revision.revision).then_some(too_old))
    }
}

/// The clusters of a class, by how they stand with its newest revision.
#[derive(Default)]
struct Tally<'a> {
    passed: Vec<&'a Subscriber>,
    failed: Vec<&'a Subscriber>,
    on_trial: Vec<&'a Subscriber>,
    /// It is their turn, and they have yet to take the revision.
    admitted: Vec<&'a Subscriber>,
    /// The same, but only a person can let them.
    blocked: Vec<&'a Subscriber>,
    waiting: Vec<&'a Subscriber>,
    skipped: Vec<&'a Subscriber>,
}

impl<'a> Tally<'a> {
    fn of(class: &Class, subscribers: &'a [Subscriber]) -> Self {
        let mut tally = Self::default();
        for cluster in subscribers {
            let group = match (cluster.revision == class.newest.revision, cluster.stage) {
                (true, ClassStage::Settled) => &mut tally.passed,
                (true, ClassStage::Failed) if cluster.excuse.is_none() => &mut tally.failed,
                _ if cluster.excuse_from(&class.newest).is_some() => &mut tally.skipped,
                (true, _) => &mut tally.on_trial,
                (false, _) if class.admits(&cluster.name) && cluster.awaits_retry => &mut tally.blocked,
                (false, _) if class.admits(&cluster.name) => &mut tally.admitted,
                (false, _) => &mut tally.waiting,
            };
            group.push(cluster);
        }
        tally
    }
}

fn names<'a>(clusters: impl IntoIterator<Item = &'a &'a Subscriber>) -> Vec<String> {
    clusters.into_iter().map(|cluster| cluster.name.clone()).collect()
}

/// The wave that is moving, else the next one, or why a canary holds that back. An undo goes back to a revision that is
/// proved, so it needs no canary.
fn choose_wave<'a>(class: &Class, tally: &Tally<'a>, is_undo: bool) -> Result<Vec<&'a Subscriber>, String> {
    let Tally { passed, on_trial, admitted, waiting, skipped, .. } = tally;
    if !(on_trial.is_empty() && admitted.is_empty()) {
        return Ok([&on_trial[..], admitted].concat());
    }
    let is_canary = |it: &Subscriber| it.is_canary_of(class);
    let is_rescued = |it: &Subscriber| is_undo && it.stage != ClassStage::Settled;
    let rank = |it: &&Subscriber| (!is_rescued(it), !is_canary(it), it.stage != ClassStage::Failed);
    let first = waiting.iter().map(rank).min();
    let wave = Vec::from_iter(waiting.iter().copied().filter(|it| Some(rank(it)) == first).take(class.max_concurrent));
    let is_proved = is_undo || class.canaries.is_none() || passed.iter().any(|it| is_canary(it) && it.rolled_out);
    if is_proved || wave.iter().all(|it| is_canary(it)) {
        return Ok(wave);
    }
    Err(match &names(skipped.iter().filter(|it| is_canary(it)))[..] {
        [] => "no canary has been updated to it; label a cluster that lacks it, as rollout.canaries asks".into(),
        absent => format!("no canary can take it now: {}", list(absent, ", ")),
    })
}

/// The phase, the wave, and both in words.
fn decide(class: &Class, tally: &Tally, is_undo: bool) -> (RolloutPhase, Vec<String>, String) {
    let Tally { passed, failed, on_trial, blocked, waiting, skipped, .. } = tally;
    let are = |clusters: &[&Subscriber]| list(names(clusters), ", ");
    // Blocked clusters keep their turn and hold up no wave, so that a retry takes this revision.
    let wave_of = |moving: &[&Subscriber]| Vec::from_iter(BTreeSet::from_iter(names(moving.iter().chain(blocked))));
    let failures = Vec::from_iter(failed.iter().chain(blocked.iter().filter(|_| !is_undo)).copied());
    let halted = |clusters: &[&Subscriber]| {
        let (names, undo) = (are(clusters), if is_undo { "" } else { ", or run `bpa rollout undo`" });
        let words = match failed.is_empty() {
            true => format!("it waits for {names}, where an earlier run has failed; mend that and run `bpa retry`"),
            false => format!("it has failed on {names}; mend that and run `bpa retry`, or edit the class{undo}"),
        };
        (RolloutPhase::Halted, wave_of(on_trial), words)
    };
    let rolling = |moving: &[&Subscriber], words| (RolloutPhase::Rolling, wave_of(moving), words);
    if failures.len() > class.max_failures || failures.iter().any(|it| it.is_canary_of(class)) {
        return halted(&failures);
    }
    if class.is_paused && !(waiting.is_empty() && on_trial.is_empty()) {
        return (RolloutPhase::Paused, wave_of(on_trial), "it is paused; `bpa rollout resume` goes on".into());
    }
    let wave = match choose_wave(class, tally, is_undo) {
        Ok(wave) => wave,
        Err(words) => return rolling(&[], words),
    };
    let (troubled, others) = ([&failed[..], blocked].concat(), [&failed[..], blocked, skipped].concat());
    match () {
        () if !wave.is_empty() => rolling(&wave, format!("it is the turn of {}", are(&wave))),
        () if others.is_empty() => (RolloutPhase::Complete, Vec::new(), "every cluster has it".into()),
        () if passed.is_empty() && troubled.is_empty() => {
            rolling(&[], format!("no cluster can take it now: {}", are(skipped)))
        }
        () if passed.is_empty() || troubled.len() > class.max_failures => halted(&troubled),
        () => (RolloutPhase::Complete, wave_of(&[]), format!("every cluster has it but {}", are(&others))),
    }
}

/// `subscribers` are in the order of their names.
pub fn status(object: &DynamicObject, subscribers: &[Subscriber], now: Time) -> ProvisioningClassStatus {
    let before: ProvisioningClassStatus = crd::read_status(object);
    let count = |clusters: usize| clusters.try_into().unwrap_or(i32::MAX);
    let mut status = ProvisioningClassStatus { clusters: count(subscribers.len()), ..before.clone() };
    let (phase, wave, message) = match Class::parse(object) {
        Err(cause) => (RolloutPhase::Invalid, Vec::new(), cause),
        Ok(class) => {
            let former = status.current.replace(class.newest.clone()).filter(|former| *former != class.newest);
            if former.is_some() && std::mem::take(&mut status.has_completed) {
                status.previous = former;
            }
            let tally = Tally::of(&class, subscribers);
            let skipped =
                tally.skipped.iter().filter_map(|it| Some((it.name.clone(), it.excuse_from(&class.newest)?.into())));
            status.skipped = skipped.take(MAX_SKIPPED).collect();
            (status.updated, status.failed) =
                (count(tally.passed.len()), names(tally.failed.iter().chain(&tally.blocked)));
            let (phase, wave, words) = decide(&class, &tally, status.previous.as_ref() == Some(&class.newest));
            (phase, wave, format!("revision {}: {words}", class.newest.revision))
        }
    };
    let mut conditions = Conditions::new(&before.conditions, object.metadata.generation, now);
    let reason = format!("{phase:?}");
    conditions.set("Ready", phase == RolloutPhase::Complete, &reason, &message);
    match phase {
        RolloutPhase::Complete => status.has_completed = true,
        RolloutPhase::Rolling | RolloutPhase::Paused => conditions.set("Reconciling", true, &reason, &message),
        RolloutPhase::Halted | RolloutPhase::Invalid => conditions.set("Stalled", true, &reason, &message),
    }
    let (observed_generation, phase) = (object.metadata.generation, Some(phase));
    ProvisioningClassStatus { observed_generation, phase, wave, conditions: conditions.into(), ..status }
}
