//! The clusters whose next run waits for `--max-concurrent-installs`, the longest unready first.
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
pub struct Line {
    order: BTreeSet<(Timestamp, Key)>,
    tickets: HashMap<Key, Timestamp>,
}

/// Since when a cluster has waited to be Ready.
pub fn ticket(provisioning: &DynamicObject, now: Timestamp) -> Timestamp {
    let since = match crd::read_status::<ProvisioningStatus>(provisioning).ready() {
        Some(ready) => Some(ready.last_transition_time.clone()).filter(|_| ready.status != "True"),
        None => provisioning.metadata.creation_timestamp.clone(),
    };
    since.map_or(now, |since| since.0)
}

impl Line {
    /// Where a cluster stands, or would, among those that the free slots do not reach.
    pub fn place(&self, key: &Key, ticket: Timestamp, free_slots: usize) -> Option<usize> {
        let entry = (self.tickets.get(key).copied().unwrap_or(ticket), key.clone());
        (self.order.range(..entry).count() + 1).checked_sub(free_slots).filter(|&place| place > 0)
    }

    /// Returns whether the line changed. A cluster that is in it keeps its ticket.
    pub fn set(&mut self, key: &Key, ticket: Option<Timestamp>) -> bool {
        match ticket {
            Some(ticket) => self.order.insert((*self.tickets.entry(key.clone()).or_insert(ticket), key.clone())),
            None => self.tickets.remove(key).is_some_and(|ticket| self.order.remove(&(ticket, key.clone()))),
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
        let mut line = Line::default();
        assert!(line.set(&key("young"), Some(at(20))) && line.set(&key("old"), Some(at(10))));
        assert!(!line.set(&key("old"), Some(at(99))));
        let places = |line: &Line, free| ["old", "young", "new"].map(|name| line.place(&key(name), at(30), free));
        assert_eq!(places(&line, 0), [Some(1), Some(2), Some(3)]);
        assert_eq!(places(&line, 1), [None, Some(1), Some(2)]);
        assert!(line.set(&key("old"), None));
        assert_eq!(line.place(&key("young"), at(30), 0), Some(1));
    }
}
