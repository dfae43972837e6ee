//! The record: what is installed, which machines are held, and the runs that are changing it.
//!
//! Plans compare the spec with the record, never with status. `format.rs` has the rules for adding to it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::UnknownFields;
use crate::{
    crd::FirstBoot,
    domain::{
        Adopted, Bastion, Case, ClusterState, Failure, Key, Mac, Member, NodeName, PoolMachine, Run, SshTarget,
        Topology,
    },
    installers::job::Request,
    ops::{Lane, Operation},
};

/// How many finished runs of each lane are kept, each with its Job and so with its log.
const HISTORY: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// Stored beside the fields below, at the top level.
    #[serde(skip)]
    pub cluster: ClusterState,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pool_machines: Vec<PoolMachine>,
    /// By node, for the pools' BareMetalHosts whose image does not read cloud-init data.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub first_boot: BTreeMap<NodeName, FirstBoot>,
    /// By node, the stamp of the image and the size that its pool's machine was made with.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub templates: BTreeMap<NodeName, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll: Option<Roll>,
    /// Named machines that are held for the cluster while its pools' machines come up.
    #[serde(rename = "awaited", skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<Member>,
    /// What `PodSubnet: auto` stands for. It holds through every try at the install.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub picked_subnet: Option<IpNet>,
    /// The last one that the spec named. It says which site the addresses belong to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bastion: Option<Bastion>,
    /// The set of mirrors that the spec last named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirrors: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Adopted>,
    /// Whether the add-ons that the cluster was founded with have yet to be applied. No window holds those.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_first_addons: bool,
    /// The change lane's run: under way, or failed and not yet tried again.
    #[serde(rename = "attempt", skip_serializing_if = "Option::is_none")]
    pub change: Option<ActiveRun>,
    /// The maintenance lane's run. It moves to the history as soon as its Job is over, even if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<ActiveRun>,
    /// The last few finished runs of both lanes, by number.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastRun>,
    /// The hash of the edit whose plan was approved, so that its later steps need no second approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    /// The nodes that this approval lets a run install on, although they may still run another cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_overwrites: Vec<NodeName>,
    /// The id of the last plan that was approved. Later ids depend on it, so no approval works twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_approval: Option<String>,
    /// The hash of the UID of a Provisioning that has taken this record over from an earlier one of its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heir: Option<String>,
    #[serde(skip)]
    pub(super) unknown: UnknownFields,
}

/// An approved replacement of the machines whose pools now have another image or size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    /// The hash of those pools' stamps.
    pub goal: String,
    /// The machine that is being replaced.
    pub turn: Option<Mac>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveRun {
    pub run: Run,
    #[serde(rename = "step")]
    pub operation: Operation,
    /// The cluster as this run's inventory has it: with the nodes that join, and with the one that leaves.
    #[serde(rename = "layout")]
    pub topology: Topology,
    #[serde(rename = "contacts")]
    pub targets: Vec<SshTarget>,
    /// The Secret with the SSH key that a rotation has yet to take off the hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_key: Option<String>,
    /// The fingerprint of the spec that it was planned for.
    pub fingerprint: String,
    /// Whether its Job is known to have existed. If so, a missing Job is never created again.
    pub launched: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// The hash of what its Job was asked to do. The Job bears it too, which tells it from another of the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// `None` for a run that the first release or the Go operator began. Only a person retries those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastRun {
    pub run: Run,
    pub finished: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lane: Lane,
    /// The operation's name. The first release did not store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// Kept only for a run that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
}

/// What decides when a failed run is tried again unasked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    /// How many runs of the same operation had failed in a row before this one.
    pub failures: u32,
    /// The stamp of the SSH Secret that the run logged in with.
    pub credentials: String,
    /// When to try again. It is set only once the run has failed, and only if trying again is safe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl ActiveRun {
    pub(crate) fn request(&self) -> Request<'_> {
        let Self { operation, topology, targets, former_key, .. } = self;
        Request { operation, topology, targets, former_key: former_key.as_deref() }
    }

    pub fn lane(&self) -> Lane {
        self.operation.traits().lane
    }

    /// True while it runs, and after any failure but a refusal.
    pub fn may_have_changed_hosts(&self) -> bool {
        self.failure.as_ref().is_none_or(|failure| failure.may_have_changed_hosts)
    }

    /// The entry that it leaves in the history.
    pub fn into_past(self, now: Time) -> PastRun {
        let (lane, operation) = (self.lane(), Some(self.operation.traits().name.into()));
        let retry = self.retry.filter(|_| self.failure.is_some());
        let (finished, error) = self.failure.map_or((now, None), |failure| (failure.at, Some(failure.message)));
        PastRun { run: self.run, finished, error, lane, operation, retry }
    }
}

impl Record {
    pub fn cluster_name(&self) -> &str {
        &self.cluster.topology.settings.name
    }

    /// Whether it says nothing that is worth storing.
    pub fn is_blank(&self) -> bool {
        !self.cluster.installed
            && self.active_runs().next().is_none()
            && self.history.is_empty()
            && self.cluster.topology.members.is_empty()
            && self.pool_machines.is_empty()
    }

    pub fn lane(&self, lane: Lane) -> Option<&ActiveRun> {
        match lane {
            Lane::Change => self.change.as_ref(),
            Lane::Maintenance => self.maintenance.as_ref(),
        }
    }

    pub fn lane_mut(&mut self, lane: Lane) -> &mut Option<ActiveRun> {
        match lane {
            Lane::Change => &mut self.change,
            Lane::Maintenance => &mut self.maintenance,
        }
    }

    pub fn active_runs(&self) -> impl Iterator<Item = &ActiveRun> {
        self.change.iter().chain(&self.maintenance)
    }

    /// The run whose Job is under way. There is at most one, in either lane.
    pub fn live_run(&self) -> Option<&ActiveRun> {
        self.active_runs().find(|active| active.failure.is_none())
    }

    /// Notes that the live run's Job has been created.
    pub fn confirm_launch(&mut self) {
        self.change.iter_mut().chain(&mut self.maintenance).for_each(|active| active.launched = true);
    }

    /// Every run that is remembered, by number.
    pub fn runs(&self) -> Vec<&Run> {
        let past = self.history.iter().map(|past| &past.run);
        let mut runs = Vec::from_iter(past.chain(self.active_runs().map(|active| &active.run)));
        runs.sort_by_key(|run| run.number);
        runs
    }

    pub fn next_run_number(&self) -> i32 {
        self.runs().last().map_or(1, |run| run.number.saturating_add(1))
    }

    pub fn history_of(&self, lane: Lane) -> impl DoubleEndedIterator<Item = &PastRun> {
        self.history.iter().filter(move |past| past.lane == lane)
    }

    /// The finished runs of one operation, by number.
    pub fn past_runs<'a>(&'a self, operation: &str) -> impl DoubleEndedIterator<Item = &'a PastRun> {
        self.history.iter().filter(move |past| past.operation.as_deref() == Some(operation))
    }

    pub fn last_success(&self, lane: Lane) -> Option<&PastRun> {
        self.history_of(lane).rfind(|past| past.error.is_none())
    }

    /// Adds a run to the history, and drops its lane's oldest. The last success stays, however many failures follow it.
    pub fn remember(&mut self, past: PastRun) {
        let lane = past.lane;
        self.history.push(past);
        self.history.sort_by_key(|past| past.run.number);
        let kept = self.last_success(lane).map(|past| past.run.number);
        let excess = self.history_of(lane).count().saturating_sub(HISTORY);
        let numbers = self.history_of(lane).map(|past| past.run.number);
        let dropped = Vec::from_iter(numbers.filter(|&number| Some(number) != kept).take(excess));
        self.history.retain(|past| !dropped.contains(&past.run.number));
    }

    /// The machines that no other cluster may take: the members, and those that are about to join. May repeat one.
    pub fn machines(&self) -> impl Iterator<Item = &Member> {
        let joining = self.change.iter().flat_map(|active| &active.topology.members);
        self.cluster.topology.members.iter().chain(joining).chain(&self.reserved)
    }

    /// The machines that are in the cluster, or that a run may have put there. May repeat one.
    pub fn possible_members(&self) -> impl Iterator<Item = &Member> {
        let may_have_acted = |active: &&ActiveRun| {
            active.launched && !matches!(active.operation, Operation::Import(_)) && active.may_have_changed_hosts()
        };
        let joining = self.change.iter().filter(may_have_acted).flat_map(|active| &active.topology.members);
        self.cluster.topology.members.iter().chain(joining)
    }

    /// The machines that we made or imaged, and so destroy or wipe in the end.
    pub fn made_machines(&self) -> impl Iterator<Item = &PoolMachine> {
        self.pool_machines.iter().filter(|machine| machine.place.is_ours_to_make())
    }

    /// Replaces the pools' machines, and drops what is recorded beside those that are gone.
    pub fn set_pool_machines(&mut self, machines: Vec<PoolMachine>) {
        self.first_boot.retain(|node, _| machines.iter().any(|machine| machine.node == *node));
        self.templates.retain(|node, _| machines.iter().any(|machine| machine.node == *node));
        self.pool_machines = machines;
    }

    pub fn forget_pool_machine(&mut self, gone: &PoolMachine) {
        self.set_pool_machines(self.pool_machines.iter().filter(|machine| *machine != gone).cloned().collect());
    }

    /// Notes that a provider has switched this machine as its case asks.
    pub fn confirm_power(&mut self, machine: &PoolMachine) {
        self.cluster.cases.iter_mut().filter(|case| case.machine == *machine).for_each(Case::confirm_power);
    }

    /// What the image of a pool's BareMetalHost reads at first boot.
    pub fn first_boot_of(&self, host: &PoolMachine) -> FirstBoot {
        self.first_boot.get(&host.node).copied().unwrap_or_default()
    }

    pub fn has_made(&self, mac: Mac) -> bool {
        self.made_machines().any(|machine| machine.mac == mac)
    }

    /// The BareMetalHosts that we may have claimed. May repeat one.
    pub fn hosts(&self) -> impl Iterator<Item = &Key> {
        let pooled = self.pool_machines.iter().filter_map(|machine| machine.place.host());
        self.machines().filter_map(|machine| machine.host.as_ref()).chain(pooled)
    }
}
