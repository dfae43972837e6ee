//! The machines that may run a cluster although no readable record says so.
//!
//! A record that is lost or unreadable must not free its machines, and a deleted Provisioning leaves its cluster running.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::LazyLock,
};

use k8s_openapi::api::core::v1::ConfigMap;
use regex::Regex;

use super::{Basis, ClaimIndex, Claims};
use crate::{
    domain::{Key, Mac, MultiMap, record_name},
    store::{ReleasedMachine, StoredRecord, owner},
};

/// Each list of MACs is sorted.
#[derive(Debug, Default)]
pub struct Presumed {
    /// Every Provisioning that exists, with the MACs that it is taken to hold if it has no record.
    last_known: HashMap<Key, Vec<Mac>>,
    /// The namespaces for which `last_known` is complete. An empty list means all of them.
    known_namespaces: Option<Vec<String>>,
    /// The few Provisionings of `last_known` that have MACs and no readable record.
    without_record: BTreeSet<Key>,
    /// The MACs that appear in each record that cannot be read, by its Provisioning.
    unreadable: BTreeMap<Key, Vec<Mac>>,
    /// The Provisioning of each record, by the key of its ConfigMap.
    record_owners: HashMap<Key, Key>,
    /// By the key of the ConfigMap that marks each.
    released: HashMap<Key, ReleasedMachine>,
    released_by_mac: MultiMap<Mac, Key>,
}

/// What a change to the index may have freed, for whoever waits for it.
#[derive(Default)]
pub struct Freed {
    /// The Provisioning whose record has changed, if one has.
    pub owner: Option<Key>,
    pub claims: Option<Claims>,
    pub macs: Vec<Mac>,
}

impl ClaimIndex {
    /// Takes in a ConfigMap that has the records' label, or `None` once it is gone.
    pub(crate) fn put_config_map(&mut self, key: &Key, stored: Option<&ConfigMap>) -> Freed {
        let mut freed = Freed::default();
        freed.macs.extend(self.set_released(key, stored.and_then(ReleasedMachine::read)));
        // A copy under another name, such as a person's backup, is no record.
        let named =
            stored.and_then(|stored| owner(&stored.metadata)).filter(|owner| record_name(&owner.name) == key.name);
        let Some(owner) = self.presumed.record_owners.remove(key).or(named) else { return freed };
        self.presumed.record_owners.extend(stored.map(|_| (key.clone(), owner.clone())));

        freed.macs.extend(self.presumed.unreadable.remove(&owner).unwrap_or_default());
        match (StoredRecord::read(stored, &owner).decoded(), stored) {
            // It also keeps whatever it claimed when it could last be read.
            (None, Some(stored)) => drop(self.presumed.unreadable.insert(owner.clone(), macs_mentioned_in(stored))),
            (record, _) => freed.claims = self.set_record(&owner, Basis::Stored, record),
        }
        freed.macs.extend(self.review_provisioning(&owner));
        Freed { owner: Some(owner), ..freed }
    }

    /// Notes that a Provisioning exists, with its last known MACs, or with `None` that it is gone.
    pub(crate) fn put_provisioning(&mut self, key: &Key, last_known: Option<Vec<Mac>>) -> Freed {
        if self.presumed.last_known.get(key) == last_known.as_ref() {
            return Freed::default();
        }
        let before = self.presumed.last_known.remove(key).filter(|_| self.presumed.without_record.remove(key));
        // Whoever waits for the machines of a record that is left behind is to be told so.
        let left_behind = self.claims.get(&(key.clone(), Basis::Stored)).filter(|_| last_known.is_none());
        let macs = before.into_iter().flatten().chain(left_behind.into_iter().flat_map(|held| held.macs())).collect();
        self.presumed.last_known.extend(last_known.map(|macs| (key.clone(), macs)));
        self.review_provisioning(key);
        Freed { macs, ..Freed::default() }
    }

    /// Brings `without_record` up to date for one Provisioning, and returns the MACs that are no longer presumed.
    fn review_provisioning(&mut self, key: &Key) -> Vec<Mac> {
        let macs = self.presumed.last_known.get(key).cloned().unwrap_or_default();
        if !macs.is_empty() && !self.claims.contains_key(&(key.clone(), Basis::Stored)) {
            self.presumed.without_record.insert(key.clone());
        } else if self.presumed.without_record.remove(key) {
            return macs;
        }
        Vec::new()
    }

    /// Says that every Provisioning of these namespaces is put here. No namespace means all of them.
    pub(crate) fn set_known_namespaces(&mut self, namespaces: Vec<String>) {
        self.presumed.known_namespaces = Some(namespaces);
    }

    /// Whether the watch has shown a record of this Provisioning, readable or not.
    pub(crate) fn has_record(&self, owner: &Key) -> bool {
        self.presumed.record_owners.contains_key(&owner.sibling(record_name(&owner.name)))
    }

    /// Whether a record's Provisioning is known not to exist.
    pub(crate) fn is_orphaned(&self, owner: &Key) -> bool {
        let namespaces = self.presumed.known_namespaces.as_ref();
        namespaces.is_some_and(|all| all.is_empty() || all.contains(&owner.namespace))
            && !self.presumed.last_known.contains_key(owner)
    }

    /// The Provisionings that may hold this MAC, and have no readable record to say so. May repeat one.
    pub(crate) fn presumed_owners(&self, mac: Mac) -> impl Iterator<Item = &Key> {
        let Presumed { unreadable, without_record, last_known, .. } = &self.presumed;
        let lists = unreadable.iter().chain(without_record.iter().filter_map(|owner| last_known.get_key_value(owner)));
        lists.filter(move |(_, macs)| macs.binary_search(&mac).is_ok()).map(|(owner, _)| owner)
    }

    /// Sets or removes the mark that has this key. Returns the MAC that it marked before.
    pub(crate) fn set_released(&mut self, key: &Key, machine: Option<ReleasedMachine>) -> Option<Mac> {
        let Presumed { released, released_by_mac, .. } = &mut self.presumed;
        let before = released.remove(key).map(|before| before.mac);
        before.iter().for_each(|mac| released_by_mac.remove(mac, key));
        if let Some(machine) = machine {
            released_by_mac.insert(machine.mac, key.clone());
            released.insert(key.clone(), machine);
        }
        before
    }

    /// The marks on this MAC, each with the key of its ConfigMap.
    pub(crate) fn released(&self, mac: Mac) -> impl Iterator<Item = (&Key, &ReleasedMachine)> {
        let keys = self.presumed.released_by_mac.get(&mac).iter();
        keys.filter_map(|key| self.presumed.released.get_key_value(key))
    }
}

/// Every format writes MACs the same way, so this needs no knowledge of the format, and works on damaged JSON too.
fn macs_mentioned_in(stored: &ConfigMap) -> Vec<Mac> {
    static MAC: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""([0-9a-f]{2}(:[0-9a-f]{2}){5})""#).expect("a literal pattern compiles"));
    let found = stored.data.iter().flat_map(|data| data.values()).flat_map(|text| MAC.captures_iter(text));
    Vec::from_iter(BTreeSet::from_iter(found.filter_map(|found| found[1].parse().ok())))
}
