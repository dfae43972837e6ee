//! Decides when to believe a lease file that has changed. Pure: it is given each reading and the time.
//!
//! What is appended to a file is true at once. A file that was rewritten may be only partly there: a lease that is
//! missing may be yet to come, and one that is new may be an old record that a later one cancels. So such differences
//! wait until the file is at rest. Meanwhile the earlier lease stands, marked as unconfirmed.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use super::files::{Fingerprint, Reading};
use crate::{domain::Mac, leases::Lease};

/// How long a file must be at rest before a lease that it adds or alters is believed.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// How long before a missing lease is believed to be gone. It is longer because a stalled writer looks just the same.
const LONG_WAIT: Duration = Duration::from_secs(5);
/// A busy dnsmasq never rests, so a difference that has lasted this many times its wait is believed anyway.
const BUSY_FACTOR: u32 = 6;

/// A lease is identified by its MAC and its address together.
type LeaseKey = (Mac, IpAddr);

#[derive(Default)]
pub(super) struct Settler {
    /// The leases in use, each with whether the file still confirms it.
    believed: HashMap<LeaseKey, (Lease, bool)>,
    /// When each difference that is not yet believed was first seen.
    waiting: HashMap<LeaseKey, Instant>,
    /// The last content that was believed in full.
    trusted: Option<Fingerprint>,
    has_read: bool,
}

impl Settler {
    pub fn leases(&self) -> impl Iterator<Item = (&Lease, bool)> {
        self.believed.values().map(|(lease, is_confirmed)| (lease, *is_confirmed))
    }

    pub fn trusted(&self) -> Option<Fingerprint> {
        self.trusted
    }

    pub fn has_read(&self) -> bool {
        self.has_read
    }

    /// How long after its last change the file must be read again, because a pending difference may then be believed.
    pub fn waits(&self) -> &'static [Duration] {
        if self.waiting.is_empty() { &[SHORT_WAIT] } else { &[SHORT_WAIT, LONG_WAIT] }
    }

    /// Takes a reading of a file that has not changed for `at_rest`. Returns whether the leases changed.
    pub fn offer(&mut self, reading: Reading, is_loading: bool, at_rest: Duration, now: Instant) -> bool {
        let read = reading.file.leases.iter().map(|lease| ((lease.mac, lease.address), (*lease, true))).collect();
        let believed = if is_loading || reading.is_continuation {
            self.waiting.clear();
            read
        } else {
            self.weigh(read, reading.file.unfinished_line.is_none(), at_rest, now)
        };
        if self.waiting.is_empty() {
            self.trusted = Some(reading.fingerprint);
        }
        self.has_read = true;
        std::mem::replace(&mut self.believed, believed) != self.believed
    }

    /// Marks every lease as unconfirmed, because the file cannot be read. Returns whether that changed any.
    pub fn unconfirm_all(&mut self) -> bool {
        self.waiting.clear();
        self.believed.values_mut().map(|(_, is_confirmed)| std::mem::take(is_confirmed)).filter(|&was| was).count() > 0
    }

    fn weigh(
        &mut self,
        read: HashMap<LeaseKey, (Lease, bool)>,
        is_finished: bool,
        at_rest: Duration,
        now: Instant,
    ) -> HashMap<LeaseKey, (Lease, bool)> {
        let waited = std::mem::take(&mut self.waiting);
        let (macs, addresses): (HashSet<Mac>, HashSet<IpAddr>) = read.keys().copied().unzip();
        let gone = self.believed.keys().filter(|key| !read.contains_key(key));
        let mut believed = HashMap::with_capacity(read.len());
        for key in read.keys().chain(gone) {
            let (old, new) = (self.believed.get(key).map(|entry| entry.0), read.get(key).map(|entry| entry.0));
            let is_replaced = new.is_some() || macs.contains(&key.0) || addresses.contains(&key.1);
            let wait = match (is_finished, is_replaced) {
                _ if old.zip(new).is_some_and(|(old, new)| is_same_or_renewed(&old, &new)) => Duration::ZERO,
                (true, true) => SHORT_WAIT,
                (true, false) | (false, true) => LONG_WAIT,
                // A file that ends in the middle of a record says nothing of what came after it.
                (false, false) => Duration::MAX,
            };
            // A file that ends in mid-record has a slow writer, not a busy one, so the `BUSY_FACTOR` clock restarts.
            let since = waited.get(key).copied().filter(|_| is_finished).unwrap_or(now);
            if at_rest >= wait || now - since >= wait.saturating_mul(BUSY_FACTOR) {
                believed.extend(new.map(|lease| (*key, (lease, true))));
            } else {
                believed.extend(old.map(|lease| (*key, (lease, false))));
                self.waiting.insert(*key, since);
            }
        }
        believed
    }
}

/// Such a lease is believed at once: an old record in a half-written journal cannot expire later than the one we know.
fn is_same_or_renewed(old: &Lease, new: &Lease) -> bool {
    old.reclaimed == new.reclaimed && new.expires.unwrap_or(i64::MAX) >= old.expires.unwrap_or(i64::MAX)
}
