//! From what is observed to what to write. Pure: no client, file or clock.
//!
//! The plan leaves nothing to decide: the controller only carries out its writes, and `bpa plan` only prints it.
//! Waiting is a value, with a reason and a message that names the next step.

mod adopt;
mod attempt;
pub mod child;
mod choice;
pub mod cloud_provider;
pub mod conditions;
mod deletion;
mod hosts;
mod launch;
pub mod objects;
mod observed;
mod pools;
pub mod software;
mod status;
mod steps;
mod subnets;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use ipnet::IpNet;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::ResourceExt;
pub use launch::PROMPT_PLACES;
pub use observed::{
    CREDENTIAL_KEYS, Credentials, Exit, JobState, LEGACY_JOB_NAMESPACE, Lookups, Observed, PodFacts, StoredRecord,
    is_legacy_job, owner, why_pod_waits,
};
use serde::Serialize;
pub use status::status_after_failure;
pub use writes::{CreateRequest, Deletion, Launch, RecordWrite, Release, Writes};

use crate::{
    crd::{DeletionPolicy, InstallerKind, PlanStatus, ProvisioningStatus, Reason, keys},
    domain::*,
    installers::{InstallerSettings, installer},
    templates::Templates,
};

/// How often to look again at an obstacle that no watch of ours covers.
const UNWATCHED_RECHECK: Duration = Duration::from_secs(10);

pub struct Input<'a> {
    pub observed: &'a Observed,
    pub index: &'a HostIndex,
    pub ledger: &'a ClaimIndex,
    /// Carries the time.
    pub scope: Scope,
    pub settings: &'a InstallerSettings,
    pub templates: &'a Templates,
}

#[derive(Debug)]
pub struct Plan {
    pub action: Action,
    pub decision: Decision,
    pub status: ProvisioningStatus,
    /// `hosts.ini` once every step is done, if the spec got far enough to say.
    pub inventory: Option<String>,
    pub pod_subnet: Option<IpNet>,
    pub writes: Writes,
    /// The cluster whose Nodes to follow.
    pub follow: Option<WorkloadWatch>,
    /// When the plan may change with no event to announce it.
    pub recheck: Option<Duration>,
    /// Whether a change to any BareMetalHost may change the plan, because a pool is choosing.
    pub wants_any_host: bool,
}

impl Plan {
    /// Whether planning again after its writes would find nothing more to do. Pools and cloud providers go in stages.
    pub fn is_complete(&self) -> bool {
        let has_stages =
            |record: &Record| !record.pool_machines.is_empty() || record.layout.settings.cloud_provider.is_some();
        matches!(self.decision.reason, Reason::Installing | Reason::Installed)
            && !self.writes.outcome.as_ref().is_some_and(has_stages)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Action {
    Install,
    Update,
    None,
    Wait,
    Refuse,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Decision {
        Decision { reason: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadWatch {
    pub kubeconfig: Kubeconfig,
    /// The other control planes, to try when the kubeconfig's does not answer.
    pub fallbacks: Vec<String>,
    /// By node: the providerID to give a Node that has none.
    pub provider_ids: BTreeMap<String, String>,
    /// The operator to keep running in it.
    pub operator: Option<child::ChildOperator>,
}

/// A stage either lets planning go on, or ends it with a decision.
type Stage<T = ()> = Result<T, Decision>;

pub fn plan(input: Input) -> Plan {
    let mut planner = Planner::new(input);
    let (Ok(decision) | Err(decision)) = planner.decide();
    planner.finish(decision)
}

struct Planner<'a> {
    input: Input<'a>,
    observed: &'a Observed,
    key: Key,
    spec: Result<ClusterSpec, String>,
    /// As it will be stored.
    record: Record,
    resolutions: HashMap<Mac, Resolution>,
    /// The nodes that the pools have machines for.
    pool_nodes: Vec<WantedNode>,
    wants_any_host: bool,
    /// Machines that a run has just wiped, and that therefore no longer hold this cluster.
    wiped: HashSet<Mac>,
    /// Machines that a run may have changed, and that a teardown leaves as they are.
    abandoned: HashSet<Mac>,
    /// The cluster once every step is done.
    goal: Option<Topology>,
    pending: Option<PlanStatus>,
    /// In the line of runs that wait for their turn.
    place: Option<usize>,
    warnings: Vec<String>,
    writes: Writes,
    recheck: Option<Duration>,
}

impl<'a> Planner<'a> {
    fn new(mut input: Input<'a>) -> Self {
        let observed = input.observed;
        let spec = ClusterSpec::parse(&observed.provisioning);
        let record = observed.record.decoded().cloned().unwrap_or_default();
        input.scope.virtlet_only = spec.as_ref().map_or(&record.layout.settings, |spec| &spec.settings).virtlet_only;
        let wanted = spec.iter().flat_map(|spec| &spec.nodes).map(|node| node.mac);
        let macs: HashSet<Mac> = wanted.chain(record.machines().map(|machine| machine.mac)).collect();
        Self {
            resolutions: macs.into_iter().map(|mac| (mac, resolve(input.index, mac, &input.scope))).collect(),
            input,
            observed,
            key: Key::of(&observed.provisioning),
            spec,
            record,
            pool_nodes: Vec::new(),
            wants_any_host: false,
            wiped: HashSet::new(),
            abandoned: HashSet::new(),
            goal: None,
            pending: None,
            place: None,
            warnings: Vec::new(),
            writes: Writes::default(),
            recheck: None,
        }
    }

    fn decide(&mut self) -> Stage<Decision> {
        self.require_not_moving()?;
        self.require_not_uninstalling()?;
        self.require_record()?;
        self.observe_attempt();
        if self.is_deleting() {
            return self.delete();
        }
        let spec = self.spec.clone().map_err(|cause| Reason::InvalidSpec.because(cause))?;
        // An edit is judged against what the run before it leaves, so that run comes first.
        let support = self.support(&spec);
        self.await_attempt(&spec.fingerprint())?;
        if self.record.installed {
            steps::check_settings(&self.record, &self.settings_of(&spec), &mut self.warnings)?;
        }
        support?;
        self.require_cluster_name(&spec)?;
        if self.record.is_blank() {
            self.adopt(&spec)?;
        }
        self.check_vm_pools(&spec)?;
        self.staff_pools(&spec)?;
        let mut goal = self.goal_for(&spec, &self.pool_nodes.clone())?;
        self.settle_subnets(&spec, &mut goal)?;
        let work = steps::derive(&self.record, &goal, &spec.ungraceful)?;
        self.goal = Some(work.as_ref().map_or(&self.record.layout, |work| &work.end).clone());
        match work {
            Some(work) => self.start(&spec, work),
            None => self.rest(&spec),
        }
    }

    fn require_not_moving(&self) -> Stage {
        match self.observed.is_moving() {
            true => Err(Reason::Moving.because(format!(
                "the cluster is being handed from one manager to another, and neither acts on it; if `bpa move {}` has \
                 stopped, run it again",
                self.key.name
            ))),
            false => Ok(()),
        }
    }

    /// Removing the operator is no request to remove a cluster. All is left as it is, for the resource to come back to.
    fn require_not_uninstalling(&mut self) -> Stage {
        self.writes.let_go = self.observed.is_uninstalling;
        match self.writes.let_go {
            true => Err(Reason::Deleting.because("the CRD is being deleted, so the cluster and its record are kept")),
            false => Ok(()),
        }
    }

    /// Without its record, an installed cluster looks like one to install.
    fn require_record(&self) -> Stage {
        let name = record_name(&self.key.name);
        let was_installed = self.observed.provisioning.annotations().contains_key(keys::INSTALLED);
        match &self.observed.record {
            StoredRecord::Unreadable(cause) => Err(Reason::RecordUnavailable.because(format!(
                "the record in ConfigMap {name} cannot be read: {cause}; restore it, or run the release that wrote it"
            ))),
            StoredRecord::Foreign if !self.is_deleting() => Err(self.name_taken("ConfigMap", &name)),
            StoredRecord::Absent if was_installed && !self.is_deleting() => {
                Err(Reason::RecordUnavailable.because(format!(
                    "this cluster was installed, but its record, ConfigMap {name}, is missing; restore it, or remove \
                     the annotation {} to start afresh",
                    keys::INSTALLED
                )))
            }
            StoredRecord::Absent if was_installed && self.deletion_policy() == DeletionPolicy::Reset => {
                Err(Reason::RecordUnavailable.because(format!(
                    "the hosts cannot be reset without the record, ConfigMap {name}; restore it, or set \
                     spec.deletionPolicy to Release"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether this operator and the installer can do what the spec asks, with their warnings.
    fn support(&mut self, spec: &ClusterSpec) -> Stage {
        cloud_provider::check_spec(spec)?;
        let kind = spec.settings.installer;
        let allowed = &self.input.settings.kud_namespaces;
        let refusal = if self.input.settings.disabled.contains(&kind) {
            Some(format!("this operator runs with --disable-installer {kind}; choose another installer"))
        } else if kind == InstallerKind::Kud && !allowed.contains(&self.key.namespace) {
            Some(format!(
                "the kud Job is privileged, so it runs only in the namespaces {}; move this resource there, start the \
                 operator with --kud-namespace {}, or use installer: kubeadm",
                allowed.join(", "),
                self.key.namespace
            ))
        } else if self.deletion_policy() == DeletionPolicy::Reset {
            installer(kind).refusal(&Step::Reset)
        } else {
            None
        };
        let warnings = refusal.map_or_else(|| installer(kind).check(spec), Err);
        self.warnings.extend(warnings.map_err(|cause| Reason::Unsupported.because(cause))?);
        Ok(())
    }

    fn require_cluster_name(&mut self, spec: &ClusterSpec) -> Stage {
        let ClusterSettings { name, installer, .. } = &spec.settings;
        if !self.record.is_blank() && self.record.cluster() != name {
            // Only a cluster that was never installed gets here. Its objects bear the old name.
            self.require_not_suspended("start again under the new cluster name")?;
            self.tear_down()?;
            self.recheck_in(Duration::ZERO);
            return Err(Reason::WaitingForJob.because("removing the objects of the former cluster name"));
        }
        let is_rival = |(owner, theirs): &(&Key, InstallerKind)| {
            let share_host_path = *installer == InstallerKind::Kud && *theirs == InstallerKind::Kud;
            **owner != self.key && (owner.namespace == self.key.namespace || share_host_path)
        };
        let holds_name = !self.record.is_blank() && self.record.layout.settings.installer == *installer;
        match self.input.ledger.with_cluster_name(name).find(is_rival).filter(|_| !holds_name) {
            Some((owner, _)) => Err(Reason::NameConflict.because(format!(
                "Provisioning {owner} holds the cluster name {name}; give this one another `cluster` label"
            ))),
            None => Ok(()),
        }
    }

    /// The cluster is as the spec asks.
    fn rest(&mut self, spec: &ClusterSpec) -> Stage<Decision> {
        self.record.approved = None;
        self.keep_claims()?;
        for name in spec.ungraceful.iter().filter(|name| self.record.layout.member(name).is_some()) {
            self.warnings.push(format!(
                "{name} is a member but listed in spec.ungracefulRemovals, so no removal or reset would wipe it"
            ));
        }
        if let Err(obstacle) = self.start_software(spec) {
            self.warnings.push(format!("Software waits: {}", obstacle.message));
        }
        Ok(self.installed())
    }

    fn installed(&self) -> Decision {
        let Topology { settings, members } = &self.record.layout;
        let nodes = if members.len() == 1 { "1 node".into() } else { format!("{} nodes", members.len()) };
        Reason::Installed.because(format!("{} is installed on {nodes} by {}", settings.name, settings.installer))
    }

    fn name_taken(&self, kind: &str, name: &str) -> Decision {
        Reason::NameConflict
            .because(format!("{kind} {name} exists and is not this Provisioning's; delete it, or use another name"))
    }

    fn require_not_suspended(&self, action: &str) -> Stage {
        match self.is_suspended() {
            true => Err(Reason::Suspended.because(format!("spec.suspend is true; set it to false to {action}"))),
            false => Ok(()),
        }
    }

    // These two are read apart from the rest, since they must hold even when the spec is invalid.
    fn is_suspended(&self) -> bool {
        self.observed.provisioning.data["spec"]["suspend"] == true
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        serde_json::from_value(self.observed.provisioning.data["spec"]["deletionPolicy"].clone()).unwrap_or_default()
    }

    fn is_deleting(&self) -> bool {
        self.observed.provisioning.metadata.deletion_timestamp.is_some()
    }

    fn annotation(&self, key: &str) -> Option<&'a str> {
        self.observed.provisioning.annotations().get(key).map(String::as_str)
    }

    fn now(&self) -> Time {
        Time(Timestamp::from_second(self.input.scope.now).unwrap_or_default())
    }

    fn recheck_in(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }

    fn recheck_at(&mut self, unix_seconds: i64) {
        /// A lease can run for longer than a timer.
        const LONGEST: i64 = 24 * 60 * 60;
        self.recheck_in(
            Duration::from_secs(unix_seconds.saturating_sub(self.input.scope.now).clamp(1, LONGEST) as u64),
        );
    }

    fn finish(mut self, decision: Decision) -> Plan {
        let is_ours = decision.reason != Reason::Moving && !self.observed.is_uninstalling;
        let decision = if is_ours { self.tend_cloud_provider(decision) } else { decision };
        let decision = self.await_child(decision);
        if matches!(decision.reason, Reason::NameConflict | Reason::AdoptionBlocked) {
            self.recheck_in(UNWATCHED_RECHECK);
        }
        if let Some(expiry) = self.resolutions.values().filter_map(|resolution| resolution.valid_until).min() {
            self.recheck_at(expiry);
        }
        self.warn_about_addresses();
        if is_ours {
            self.complete_writes(decision.reason);
        }
        let action = match (decision.reason, &self.writes.launch) {
            (Reason::InvalidSpec | Reason::Unsupported, _) => Action::Refuse,
            (Reason::Installing, Some(_)) if self.record.installed => Action::Update,
            (Reason::Installing, Some(_)) => Action::Install,
            (Reason::Installed | Reason::WaitingForOperator, _) => Action::None,
            (Reason::Installing, None) if !self.has_waiting_edit() => Action::None,
            _ => Action::Wait,
        };
        let shown = self.goal.as_ref().or(self.record.attempt.as_ref().map(|attempt| &attempt.layout));
        let settings = shown.map(|layout| &layout.settings).or(self.spec.as_ref().ok().map(|spec| &spec.settings));
        Plan {
            action,
            status: self.status(&decision),
            inventory: shown.map(|layout| installer(layout.settings.installer).inventory(layout, &[]).render()),
            pod_subnet: settings.and_then(|settings| settings.pod_subnet),
            follow: self.follow().filter(|_| is_ours),
            decision,
            recheck: self.recheck,
            wants_any_host: self.wants_any_host,
            writes: self.writes,
        }
    }
}
