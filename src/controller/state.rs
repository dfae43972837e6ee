//! What the operator keeps in memory between reconciles. All of it is rebuilt from watches after a restart.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kube::{ResourceExt, api::DynamicObject};
use parking_lot::Mutex;

use super::{
    agenda::Echo,
    driver::Waker,
    line::Line,
    wake::{Interest, Interests},
};
use crate::{
    crd::Phase,
    domain::{Basis, ClaimIndex, Claims, Key, Mac, Networks},
    planner::{Observed, PROMPT_PLACES, PodFacts},
};

/// Where two of these locks are held at once, the ledger is taken first.
pub struct State {
    pub clusters: Waker,
    pub software: Waker,
    pub interests: Mutex<Interests>,
    pub ledger: Mutex<ClaimIndex>,
    /// The clusters whose pools are choosing, and that any host may concern.
    choosing: Mutex<HashSet<Key>>,
    pub line: Mutex<Line>,
    /// As each status has it.
    pub phases: Mutex<HashMap<Key, Phase>>,
    pub pods: Mutex<Owned<PodFacts>>,
    /// By the UID of the Job that was refused a pod.
    pub pod_refusals: Mutex<Owned<String>>,
    /// Filed under the namespace and name of the cluster.
    pub software_resources: Mutex<Owned<DynamicObject>>,
    /// This cluster's networks: by the object that tells of them, and all together.
    parent: Mutex<(HashMap<Key, Networks>, Arc<Networks>)>,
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
            line: Mutex::default(),
            phases: Mutex::default(),
            pods: Mutex::default(),
            pod_refusals: Mutex::default(),
            software_resources: Mutex::default(),
            parent: Mutex::default(),
            unloaded: Mutex::default(),
        }
    }

    pub fn unloaded(&self) -> Option<String> {
        self.unloaded.lock().iter().next().map(|(watch, cause)| format!("{watch}: {cause}"))
    }

    pub fn set_unloaded(&self, name: &str, cause: Option<String>) {
        match cause {
            Some(cause) => self.unloaded.lock().insert(name.into(), cause),
            None => self.unloaded.lock().remove(name),
        };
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

    /// The clusters that name these MACs, those that still hold one that they no longer name, and those that choose.
    fn concerned_with(&self, macs: impl IntoIterator<Item = Mac>) -> BTreeSet<Key> {
        let (ledger, interests) = (self.ledger.lock(), self.interests.lock());
        let concerned =
            macs.into_iter().flat_map(|mac| interests.interested_in(&Interest::Mac(mac)).chain(ledger.owners(mac)));
        concerned.chain(&*self.choosing.lock()).cloned().collect()
    }

    pub fn wake_macs(&self, macs: Vec<Mac>, echo: Option<Echo>) {
        self.concerned_with(macs).iter().for_each(|key| self.clusters.wake_for(key, echo.clone()));
    }

    pub fn set_choosing(&self, key: &Key, is_choosing: bool) {
        let mut choosing = self.choosing.lock();
        if is_choosing {
            choosing.insert(key.clone())
        } else {
            choosing.remove(key)
        };
    }

    pub fn hold(&self, owner: &Key, basis: Basis, holding: Option<Claims>) {
        let freed = self.ledger.lock().set(owner, basis, holding);
        self.wake_waiting_for(owner, freed);
    }

    pub fn wake_waiting_for(&self, owner: &Key, freed: Option<Claims>) {
        let Some(freed) = freed else { return };
        if freed.is_running {
            self.advance_line();
        }
        let mut waiting = self.concerned_with(freed.macs());
        waiting.extend(self.interests.lock().interested_in(&Interest::Cluster(freed.cluster)).cloned());
        waiting.iter().filter(|key| *key != owner).for_each(|key| self.clusters.wake(key));
    }

    /// Each that leaves the line calls this again, so any number of free slots is filled.
    pub fn advance_line(&self) {
        self.line.lock().waiting().take(PROMPT_PLACES + 1).for_each(|key| self.clusters.wake(key));
    }

    /// A record whose Provisioning is gone, or is another operator's, takes no slot.
    pub fn active_runs<'a>(&self, ledger: &'a ClaimIndex) -> Vec<&'a Key> {
        let interests = self.interests.lock();
        ledger.active_runs().into_iter().filter(|runner| interests.knows(runner)).collect()
    }

    pub fn set_parent_networks(&self, source: Key, found: Option<Networks>) {
        let mut parent = self.parent.lock();
        let (each, all) = &mut *parent;
        if each.get(&source) == found.as_ref() {
            return;
        }
        match found {
            Some(found) => each.insert(source, found),
            None => each.remove(&source),
        };
        *all = Arc::new(each.values().collect());
        drop(parent);
        self.interests.lock().all().for_each(|key| self.clusters.wake(key));
    }

    /// Adds what cannot be read by name.
    pub fn complete(&self, observed: &mut Observed) {
        let key = Key::of(&observed.provisioning);
        observed.parent = self.parent.lock().1.clone();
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
