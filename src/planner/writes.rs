//! The writes that bring the management cluster in line with the planned record.

use std::collections::{BTreeMap, HashSet};

use kube::api::ApiResource;

use super::{
    Planner, StoredRecord,
    objects::{self, Object, Objects},
};
use crate::{
    crd::{DeletionPolicy, Reason},
    domain::*,
    installers::{installer, job},
};

/// In the order that they are made. The record always lists a host before it is claimed and until it is released, so
/// a crash between any two writes leaks nothing.
#[derive(Debug, Default)]
pub struct Writes {
    pub releases: Vec<Release>,
    pub delete_jobs: Vec<Run>,
    pub delete_objects: Vec<Deletion>,
    pub record: RecordWrite,
    /// An unfinished Job to delete. The record already says why.
    pub stop_job: Option<Run>,
    pub claims: Vec<Key>,
    pub objects: Vec<Object>,
    pub launch: Option<Launch>,
    /// Machines to make. Each that is done is then noted in the record, as is each that is destroyed.
    pub orders: Vec<CreateRequest>,
    /// The nodes that those machines are to be.
    pub pool_nodes: Vec<WantedNode>,
    /// The spec's, which may be newer than the record's.
    pub login: Option<Ssh>,
    pub destroy: Vec<PoolMachine>,
    /// The cloud provider's objects, one at a time. They come last, so that trouble with them holds up no run.
    pub cloud_provider: Vec<Object>,
    /// Whether to remove the finalizer.
    pub let_go: bool,
    /// The record once all this is done.
    pub outcome: Option<Record>,
}

#[derive(Debug, Default)]
pub enum RecordWrite {
    #[default]
    Keep,
    Put(Box<Object>),
    Delete,
}

#[derive(Debug, PartialEq)]
pub struct Release {
    pub host: Key,
    /// The cluster that the machine may still be running.
    pub still_holds: Option<String>,
}

#[derive(Debug)]
pub struct Deletion {
    pub resource: ApiResource,
    pub name: String,
    pub even_if_unowned: bool,
}

#[derive(Debug)]
pub struct CreateRequest {
    pub machine: PoolMachine,
    pub recipe: MachineTemplate,
}

#[derive(Debug)]
pub struct Launch {
    /// The Role, the account and the binding. Each is made where missing.
    pub reporter_access: [Object; 3],
    pub job: Object,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        matches!(self.record, RecordWrite::Keep)
            && self.releases.is_empty()
            && self.delete_jobs.is_empty()
            && self.delete_objects.is_empty()
            && self.stop_job.is_none()
            && self.claims.is_empty()
            && self.objects.is_empty()
            && self.launch.is_none()
            && self.orders.is_empty()
            && self.destroy.is_empty()
            && self.cloud_provider.is_empty()
            && !self.let_go
    }
}

impl Planner<'_> {
    pub(super) fn complete_writes(&mut self, reason: Reason) {
        let (stored, metadata) = match &self.observed.record {
            StoredRecord::Present(stored) => (Some(&stored.0), Some(&stored.1)),
            StoredRecord::Absent => (None, None),
            StoredRecord::Foreign | StoredRecord::Unreadable(_) => return,
        };
        let objects = self.objects();
        self.writes.releases = match stored {
            _ if self.writes.let_go && self.deletion_policy() == DeletionPolicy::Orphan => Vec::new(),
            Some(stored) => self.releases(stored),
            // Two clusters that each kept a host while waiting for the other's would wait for ever.
            None if self.writes.let_go || reason == Reason::HostClaimed && !self.is_suspended() => self.stray_claims(),
            None => Vec::new(),
        };
        let believed = |run: &Run| Run { adopted: self.may_be_legacy(run), ..run.clone() };
        self.writes.delete_jobs = self.writes.delete_jobs.iter().map(believed).collect();
        self.writes.claims.sort();
        self.writes.claims.dedup();
        if self.record.is_blank() {
            self.writes.record = if stored.is_some() { RecordWrite::Delete } else { RecordWrite::Keep };
            return;
        }
        // Before a launch the write is a guard too: it fails if anyone has changed the record since it was read.
        if stored != Some(&self.record) || self.writes.launch.is_some() {
            self.writes.record = RecordWrite::Put(Box::new(objects.record(&self.record, metadata)));
        }
        let needed =
            [self.inventory_write(&objects), self.address_map_write(&objects), self.kubeconfig_write(&objects)];
        self.writes.objects.extend(needed.into_iter().flatten());
        let leaving = self.record.pool_machines.iter().filter(|machine| machine.state == MachineState::Leaving);
        self.writes.destroy = if self.is_suspended() { Vec::new() } else { leaving.cloned().collect() };
        self.writes.pool_nodes.clone_from(&self.pool_nodes);
        self.writes.login = self.spec.as_ref().ok().map(|spec| spec.settings.ssh.clone());
        self.writes.outcome = Some(self.record.clone());
    }

    fn releases(&self, stored: &Record) -> Vec<Release> {
        let mut settled: HashSet<&Key> = self.record.hosts().collect();
        let still_runs = |machine: &Member| {
            let was_used = self.abandoned.contains(&machine.mac) || stored.layout.members.contains(machine);
            was_used && !self.wiped.contains(&machine.mac)
        };
        let release = |host: &Key| {
            let holds = stored.machines().any(|machine| machine.host.as_ref() == Some(host) && still_runs(machine));
            Release { host: host.clone(), still_holds: holds.then(|| stored.cluster().into()) }
        };
        stored.hosts().filter(|host| settled.insert(host)).map(release).collect()
    }

    /// Our claims that no record lists, as when it was deleted with its namespace. Nothing says what those hosts run.
    fn stray_claims(&self) -> Vec<Release> {
        let is_ours =
            |host: &HostState| host.consumer.as_ref().is_some_and(|consumer| consumer.is_provisioning(&self.key));
        let hosts = self.input.index.hosts().filter(|(_, host)| is_ours(host));
        hosts.map(|(host, _)| Release { host: host.clone(), still_holds: Some(self.cluster()) }).collect()
    }

    fn inventory_write(&self, objects: &Objects) -> Option<Object> {
        let existing = self.observed.inventory.as_ref();
        let stored = existing.and_then(|map| map.data.clone()).unwrap_or_default();
        let layout = &self.record.layout;
        let files = match &self.record.attempt {
            // It never changes under a live Job, but one that was deleted is put back.
            Some(attempt) if attempt.launched && existing.is_some() => return None,
            Some(attempt) => job::files(attempt, &self.record.host_keys),
            None if self.record.installed && !self.is_deleting() => {
                let inventory = installer(layout.settings.installer).inventory(layout, &[]).render();
                stored.clone().into_iter().chain([(job::INVENTORY_KEY.into(), inventory)]).collect::<BTreeMap<_, _>>()
            }
            None => return None,
        };
        let metadata = existing.map(|map| &map.metadata);
        let is_stale =
            files != stored || self.is_deleting() && metadata.is_some_and(|meta| meta.owner_references.is_some());
        (is_stale && metadata.is_none_or(|metadata| self.observed.owns(metadata)))
            .then(|| objects.inventory(&files, metadata))
    }

    fn address_map_write(&self, objects: &Objects) -> Option<Object> {
        let addresses = objects::address_map(&self.record.layout);
        let existing = self.observed.address_map.as_ref();
        let is_needed = match existing {
            _ if !self.record.installed || self.is_deleting() => false,
            Some(map) if self.observed.owns(&map.metadata) => map.data.as_ref() != Some(&addresses),
            Some(_) => self.may_take_address_map(),
            None => true,
        };
        is_needed.then(|| objects.address_map(&addresses, existing.map(|map| &map.metadata)))
    }

    fn kubeconfig_write(&self, objects: &Objects) -> Option<Object> {
        match (&self.observed.kubeconfig, &self.observed.health) {
            (None, _) => self.writes.launch.as_ref().map(|_| objects.kubeconfig(None, None)),
            (Some(secret), Some(Health::AnswersAt(server))) => {
                let follow = self.follow().filter(|follow| follow.fallbacks.contains(server))?;
                Some(objects.kubeconfig(Some(&follow.kubeconfig.with_server(server)), Some(&secret.metadata)))
            }
            _ => None,
        }
    }
}
