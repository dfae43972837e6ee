//! Folds records by address, so that the last one for an address replaces those before it.

use std::{collections::HashMap, net::IpAddr};

use super::Lease;

#[derive(Default)]
pub(super) struct Journal {
    slot_of: HashMap<IpAddr, usize>,
    slots: Vec<Option<Lease>>,
}

impl Journal {
    /// `None` says that no machine we could name holds the address any longer.
    pub fn record(&mut self, address: IpAddr, lease: Option<Lease>) {
        let slot = *self.slot_of.entry(address).or_insert(self.slots.len());
        match self.slots.get_mut(slot) {
            Some(earlier) => *earlier = lease,
            None => self.slots.push(lease),
        }
    }

    /// Adds leases that no record replaces, and that replace none.
    pub fn add_reservations(&mut self, leases: impl Iterator<Item = Lease>) {
        self.slots.extend(leases.map(Some));
    }

    pub fn into_leases(self) -> Vec<Lease> {
        self.slots.into_iter().flatten().collect()
    }
}
