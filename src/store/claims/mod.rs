//! Which Provisioning holds which machine and which cluster name.
//!
//! A BareMetalHost carries its own claim, but a machine known from a lease or a VM has nowhere to put one. So the
//! records are the claims, and this is their index.

mod presumed;

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

pub use self::presumed::Freed;
use self::presumed::Presumed;
use super::Record;
use crate::{
    crd::InstallerKind,
    domain::{Endpoint, Key, Mac, Member, MultiMap, virtual_ip_of},
    installers::installer,
};

/// What one record holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    pub cluster: String,
    pub installer: InstallerKind,
    pub machines: Vec<Member>,
    /// The MACs of its pools' machines, which it holds before they have an address.
    pub pooled: Vec<Mac>,
    /// Its pod and service subnets.
    pub subnets: Vec<IpNet>,
    pub is_running: bool,
}

impl Claims {
    pub fn macs(&self) -> impl Iterator<Item = Mac> {
        self.machines.iter().map(|machine| machine.mac).chain(self.pooled.iter().copied())
    }

    pub(crate) fn of(record: &Record) -> Self {
        let mut machines: Vec<Member> = record.machines().cloned().collect();
        machines.sort_by_key(|machine| machine.mac);
        machines.dedup_by_key(|machine| machine.mac);
        machines.shrink_to_fit();
        let pooled = record.pool_machines.iter().map(|machine| machine.mac).collect();
        let settings = &record.cluster.topology.settings;
        let used = installer(settings.installer).subnets(settings, record.cluster.topology.is_ipv6());
        let subnets = vec![record.picked_subnet.unwrap_or(used.pods), used.services];
        let is_running = record.live_run().is_some();
        Self {
            cluster: record.cluster_name().into(),
            installer: settings.installer,
            machines,
            pooled,
            subnets,
            is_running,
        }
    }
}

/// How claims are known. Both count, so a watch that lags can never free what a plan has just taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Basis {
    /// Confirmed by the watch on the records.
    Stored,
    /// Assumed from our own last plan, whose record may still be on its way.
    Planned,
}

type Entry = (Key, Basis);

#[derive(Debug, Default)]
pub struct ClaimIndex {
    /// The two bases nearly always agree, and then share one allocation.
    claims: HashMap<Entry, Arc<Claims>>,
    by_mac: MultiMap<Mac, Arc<Entry>>,
    by_cluster: MultiMap<String, Arc<Entry>>,
    by_address: MultiMap<IpAddr, Arc<Entry>>,
    /// The bastion of each record that has one.
    sites: HashMap<Entry, Endpoint>,
    /// Of each record that has one, and of its change run.
    virtual_ips: HashMap<Entry, Vec<IpAddr>>,
    running: BTreeSet<Entry>,
    presumed: Presumed,
}

impl ClaimIndex {
    /// As [`Self::set`], with what the released [`Claims`] have no room for.
    pub(crate) fn set_record(&mut self, owner: &Key, basis: Basis, record: Option<&Record>) -> Option<Claims> {
        let entry = (owner.clone(), basis);
        let topologies = record
            .into_iter()
            .flat_map(|record| record.change.iter().map(|active| &active.topology).chain([&record.cluster.topology]));
        match Vec::from_iter(topologies.filter_map(|topology| virtual_ip_of(&topology.settings.vars))) {
            none if none.is_empty() => self.virtual_ips.remove(&entry),
            addresses => self.virtual_ips.insert(entry.clone(), addresses),
        };
        match record.and_then(|record| record.bastion.as_ref()) {
            Some(bastion) => self.sites.insert(entry, bastion.at.clone()),
            None => self.sites.remove(&entry),
        };
        self.set(owner, basis, record.map(Claims::of))
    }

    /// Returns the claims that these replace, if they differ, since others may be waiting for what was freed.
    pub fn set(&mut self, owner: &Key, basis: Basis, held: Option<Claims>) -> Option<Claims> {
        let entry = (owner.clone(), basis);
        if self.claims.get(&entry).map(Arc::as_ref) == held.as_ref() {
            return None;
        }
        let old = self.claims.remove(&entry);
        self.running.remove(&entry);
        if held.is_none() {
            self.sites.remove(&entry);
            self.virtual_ips.remove(&entry);
        }
        let shared = Arc::new(entry.clone());
        if let Some(old) = &old {
            self.by_cluster.remove(&old.cluster, &shared);
            old.macs().for_each(|mac| self.by_mac.remove(&mac, &shared));
            old.machines.iter().for_each(|machine| self.by_address.remove(&machine.address, &shared));
        }
        if let Some(held) = held {
            self.by_cluster.insert(held.cluster.clone(), shared.clone());
            held.macs().for_each(|mac| self.by_mac.insert(mac, shared.clone()));
            held.machines.iter().for_each(|machine| self.by_address.insert(machine.address, shared.clone()));
            self.running.extend(held.is_running.then(|| entry.clone()));
            let both = [Basis::Stored, Basis::Planned].map(|basis| self.claims.get(&(owner.clone(), basis)));
            let same = both.into_iter().flatten().find(|other| ***other == held).cloned();
            self.claims.insert(entry, same.unwrap_or_else(|| Arc::new(held)));
        }
        old.map(Arc::unwrap_or_clone)
    }

    /// Everyone who holds this MAC, for a member or in a pool. May repeat one.
    pub fn owners(&self, mac: Mac) -> impl Iterator<Item = &Key> {
        self.by_mac.get(&mac).iter().map(|entry| &entry.0)
    }

    pub fn pool_owner(&self, mac: Mac) -> Option<&Key> {
        let is_pooled = |entry: &&Arc<Entry>| self.claims.get(&***entry).is_some_and(|held| held.pooled.contains(&mac));
        self.by_mac.get(&mac).iter().find(is_pooled).map(|entry| &entry.0)
    }

    /// Everyone who holds a machine with this MAC. May repeat one.
    pub fn holders(&self, mac: Mac) -> impl Iterator<Item = (&Key, &Member)> {
        self.by_mac.get(&mac).iter().flat_map(move |entry| {
            let machines = self.claims.get(&**entry).into_iter().flat_map(|held| &held.machines);
            machines.filter(move |machine| machine.mac == mac).map(|machine| (&entry.0, machine))
        })
    }

    pub(crate) fn stored(&self, owner: &Key) -> Option<&Claims> {
        self.claims.get(&(owner.clone(), Basis::Stored)).map(Arc::as_ref)
    }

    /// Everyone, at any site, who holds a machine at this address. May repeat one.
    pub(crate) fn at(&self, address: IpAddr) -> impl Iterator<Item = (&Key, &Member)> {
        self.by_address.get(&address).iter().flat_map(move |entry| {
            let machines = self.claims.get(&**entry).into_iter().flat_map(|held| &held.machines);
            machines.filter(move |machine| machine.address == address).map(|machine| (&entry.0, machine))
        })
    }

    /// Everyone, at any site, who has this virtual IP. May repeat one.
    pub(crate) fn with_virtual_ip(&self, address: IpAddr) -> impl Iterator<Item = &Key> {
        self.virtual_ips.iter().filter(move |(_, own)| own.contains(&address)).map(|((owner, _), _)| owner)
    }

    pub(crate) fn site_of(&self, owner: &Key) -> Option<&Endpoint> {
        [Basis::Planned, Basis::Stored].into_iter().find_map(|basis| self.sites.get(&(owner.clone(), basis)))
    }

    /// The machines of every cluster that has a bastion. May repeat one.
    pub(crate) fn remote_machines(&self) -> impl Iterator<Item = &Member> {
        self.sites.keys().filter_map(|entry| self.claims.get(entry)).flat_map(|held| &held.machines)
    }

    /// Everyone who has a run under way.
    pub fn active_runs(&self) -> BTreeSet<&Key> {
        self.running.iter().map(|(owner, _)| owner).collect()
    }

    /// What everyone else holds. May repeat one.
    pub fn others(&self, owner: &Key) -> impl Iterator<Item = &Claims> {
        self.claims.iter().filter(move |((other, _), _)| other != owner).map(|(_, held)| &**held)
    }

    /// Everyone, in any namespace, who has a cluster of this name. May repeat one.
    pub fn with_cluster_name(&self, cluster: &str) -> impl Iterator<Item = (&Key, InstallerKind)> {
        let entries = self.by_cluster.get(cluster).iter();
        entries.filter_map(|entry| Some((&entry.0, self.claims.get(&**entry)?.installer)))
    }
}
