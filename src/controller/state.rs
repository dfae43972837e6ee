//! What the operator keeps in memory between reconciles. All of it is rebuilt from watches after a restart.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::{ResourceExt, api::DynamicObject};
use parking_lot::Mutex;

use super::{
    driver::Waker,
    wake::{Interest, Interests},
};
use crate::{
    model::{Basis, Holding, Key, Ledger, Mac},
    plan::{Observed, PodFacts},
};

/// Where two of these locks are held at once, the ledger is taken first.
pub struct State {
    pub clusters: Waker,
    pub software: Waker,
    pub interests: Mutex<Interests>,
    pub ledger: Mutex<Ledger>,
    /// The clusters whose pools are choosing, and that any host may concern.
    choosing: Mutex<HashSet<Key>>,
    pub pods: Mutex<Owned<PodFacts>>,
    /// By the UID of the Job that was refused a pod.
    pub pod_refusals: Mutex<Owned<String>>,
    /// Filed under the namespace and name of the cluster.
    pub software_resources: Mutex<Owned<DynamicObject>>,
    /// The watches that no plan can do without and that have yet to list, each with the reason.
    pub unloaded: Mutex<BTreeMap<String, String>>,
}

impl State {
    pub fn new(clusters: Waker, software: Waker) -> Self {
        Self {
            clusters,
            software,
            interests: Mutex::default(),
            ledger: Mutex::default(),
            choosing: Mutex::default(),
            pods: Mutex::default(),
            pod_refusals: Mutex::default(),
            software_resources: Mutex::default(),
            unloaded: Mutex::default(),
        }
    }

    pub fn unloaded(&self) -> Option<String> {
        self.unloaded.lock().iter().next().map(|(watch, cause)| format!("{watch}: {cause}"))
    }

    /// Stops reconciling a Provisioning that is gone, unless a new one has just taken its name.
    pub fn forget(&self, key: &Key) {
        let interests = self.interests.lock();
        if !interests.knows(key) {
            self.clusters.remove(key);
        }
    }

    pub fn wake_interested(&self, interest: &Interest) {
        self.interests.lock().interested_in(interest).for_each(|key| self.clusters.wake(key));
    }

    /// Wakes the clusters that name these MACs, and those that still hold one that they no longer name.
    pub fn wake_macs(&self, macs: &[Mac]) {
        let mut keys: Vec<Key> = {
            let interests = self.interests.lock();
            macs.iter().flat_map(|&mac| interests.interested_in(&Interest::Mac(mac))).cloned().collect()
        };
        let ledger = self.ledger.lock();
        keys.extend(macs.iter().flat_map(|&mac| ledger.owners(mac)).cloned());
        keys.extend(self.choosing.lock().iter().cloned());
        keys.sort();
        keys.dedup();
        keys.iter().for_each(|key| self.clusters.wake(key));
    }

    pub fn set_choosing(&self, key: &Key, is_choosing: bool) {
        let mut choosing = self.choosing.lock();
        if is_choosing {
            choosing.insert(key.clone())
        } else {
            choosing.remove(key)
        };
    }

    pub fn hold(&self, owner: &Key, basis: Basis, holding: Option<Holding>) {
        let freed = self.ledger.lock().set(owner, basis, holding);
        self.wake_waiting_for(freed);
    }

    pub fn wake_waiting_for(&self, freed: Option<Holding>) {
        if let Some(freed) = freed {
            self.wake_macs(&Vec::from_iter(freed.macs()));
            self.wake_interested(&Interest::Cluster(freed.cluster));
        }
    }

    /// Adds what cannot be read by name.
    pub fn complete(&self, observed: &mut Observed) {
        let key = Key::of(&observed.provisioning);
        observed.pods = self.pods.lock().of(&key).cloned().collect();
        let Some(record) = observed.record.decoded() else { return };
        let job = record.attempt.as_ref().and_then(|attempt| observed.job(&attempt.run.job));
        let refusal = job.and_then(|job| self.pod_refusals.lock().of(&key.sibling(job.uid()?)).next().cloned());
        observed.software = self.software_resources.lock().of(&key.sibling(record.cluster())).cloned().collect();
        observed.pod_refusal = refusal;
    }

    pub fn wake_software_of(&self, cluster: &Key) {
        self.software_resources.lock().of(cluster).for_each(|software| self.software.wake(&Key::of(software)));
    }
}

/// Values by their object's key, and by the key of whatever they belong to.
pub struct Owned<T> {
    owners: HashMap<Key, Key>,
    values: HashMap<Key, BTreeMap<Key, T>>,
}

impl<T> Default for Owned<T> {
    fn default() -> Self {
        Self { owners: HashMap::new(), values: HashMap::new() }
    }
}

impl<T: PartialEq> Owned<T> {
    /// Sets or removes an object's value. Returns the owners for which something changed.
    pub fn set(&mut self, key: Key, entry: Option<(Key, T)>) -> Vec<Key> {
        let old = self.owners.remove(&key).and_then(|owner| {
            let values = self.values.get_mut(&owner)?;
            let value = values.remove(&key)?;
            if values.is_empty() {
                self.values.remove(&owner);
            }
            Some((owner, value))
        });
        let changed =
            [&old, &entry].into_iter().flatten().filter(|_| old != entry).map(|(owner, _)| owner.clone()).collect();
        if let Some((owner, value)) = entry {
            self.owners.insert(key.clone(), owner.clone());
            self.values.entry(owner).or_default().insert(key, value);
        }
        changed
    }

    pub fn of(&self, owner: &Key) -> impl Iterator<Item = &T> + use<'_, T> {
        self.values.get(owner).into_iter().flat_map(BTreeMap::values)
    }
}
