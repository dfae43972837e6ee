//! The clusters that wait for a slot under `--max-concurrent-installs`. The one that has been unready longest is first.
//!
//! The order follows from the resources alone, so it survives a restart.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;

use crate::{
    crd::{self, ProvisioningStatus},
    domain::Key,
};

#[derive(Default)]
pub struct AdmissionQueue {
    order: BTreeSet<(Timestamp, Key)>,
    enqueue_times: HashMap<Key, Timestamp>,
}

/// The time by which a cluster is ordered: when it stopped being Ready, or when it was created if it has no status.
pub fn enqueue_time(provisioning: &DynamicObject, now: Timestamp) -> Timestamp {
    let since = match crd::read_status::<ProvisioningStatus>(provisioning).ready() {
        Some(ready) => Some(ready.last_transition_time.clone()).filter(|_| ready.status != "True"),
        None => provisioning.metadata.creation_timestamp.clone(),
    };
    since.map_or(now, |since| since.0)
}

impl AdmissionQueue {
    /// The cluster's position among those that must wait, counting from 1, or `None` if a free slot is left for it.
    /// `enqueued_at` is used if the cluster is not in the queue yet.
    pub fn position(&self, key: &Key, enqueued_at: Timestamp, free_slots: usize) -> Option<usize> {
        let entry = (self.enqueue_times.get(key).copied().unwrap_or(enqueued_at), key.clone());
        (self.order.range(..entry).count() + 1).checked_sub(free_slots).filter(|&position| position > 0)
    }

    /// Adds a cluster, or removes it with `None`, and returns whether the queue changed. A cluster that is already
    /// queued keeps its enqueue time.
    pub fn set(&mut self, key: &Key, enqueued_at: Option<Timestamp>) -> bool {
        match enqueued_at {
            Some(time) => self.order.insert((*self.enqueue_times.entry(key.clone()).or_insert(time), key.clone())),
            None => self.enqueue_times.remove(key).is_some_and(|time| self.order.remove(&(time, key.clone()))),
        }
    }

    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.order.iter().map(|(_, key)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_free_slot_goes_to_the_longest_waiting_and_not_to_the_first_to_ask() {
        let (key, at) = (|name| Key::new("a", name), |second| Timestamp::from_second(second).unwrap());
        let mut queue = AdmissionQueue::default();
        assert!(queue.set(&key("young"), Some(at(20))) && queue.set(&key("old"), Some(at(10))));
        assert!(!queue.set(&key("old"), Some(at(99))));
        let positions =
            |queue: &AdmissionQueue, free| ["old", "young", "new"].map(|name| queue.position(&key(name), at(30), free));
        assert_eq!(positions(&queue, 0), [Some(1), Some(2), Some(3)]);
        assert_eq!(positions(&queue, 1), [None, Some(1), Some(2)]);
        assert!(queue.set(&key("old"), None));
        assert_eq!(queue.position(&key("young"), at(30), 0), Some(1));
    }
}
