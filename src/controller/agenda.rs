//! Why each object was woken, so that the echo of a pass's own writes costs no second pass. Pure: times are arguments.
//!
//! An echo may arrive before its write has returned. So causes are only collected, and judged when the next pass is due.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::domain::Key;

/// A change that a pass can foresee.
#[derive(Clone, Debug, PartialEq)]
pub enum Echo {
    /// An object now has this `resourceVersion`.
    Written(String),
    JobIsUnfinished,
    PodIsUntroubled,
}

/// What a pass leaves for the next.
#[derive(Default)]
pub struct Outlook {
    /// When to reconcile again with no event.
    pub recheck: Option<Duration>,
    /// The changes that cannot change its plan.
    pub foreseen: Vec<Echo>,
}

#[derive(Default)]
pub struct Agenda {
    /// `None` is a cause that no pass can foresee.
    causes: HashMap<Key, Vec<Option<Echo>>>,
    resting: HashMap<Key, (Vec<Echo>, Option<Instant>)>,
}

impl Agenda {
    pub fn note(&mut self, key: &Key, cause: Option<Echo>) {
        let causes = self.causes.entry(key.clone()).or_default();
        if !causes.contains(&None) {
            causes.push(cause);
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.causes.remove(key);
        self.resting.remove(key);
    }

    /// How many objects wait for their turn.
    pub fn backlog(&self) -> usize {
        self.causes.len()
    }

    /// Takes the causes. If the last pass foresaw them all, gives what is left of its recheck.
    pub fn excuse(&mut self, key: &Key, now: Instant) -> Option<Option<Duration>> {
        let causes = self.causes.remove(key).unwrap_or_default();
        let (foreseen, due) = self.resting.remove(key)?;
        let is_foreseen = |cause: &Option<Echo>| cause.as_ref().is_some_and(|echo| foreseen.contains(echo));
        if !causes.iter().all(is_foreseen) || due.is_some_and(|due| due <= now) {
            return None;
        }
        self.resting.insert(key.clone(), (foreseen, due));
        Some(due.map(|due| due - now))
    }

    pub fn rest(&mut self, key: Key, Outlook { recheck, foreseen }: Outlook, now: Instant) {
        if !foreseen.is_empty() {
            self.resting.insert(key, (foreseen, recheck.map(|delay| now + delay)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_foreseen_is_excused_and_only_until_the_recheck() {
        let (key, now, second) = (Key::new("a", "b"), Instant::now(), Duration::from_secs(1));
        let written = |version: &str| Some(Echo::Written(version.into()));
        for (causes, later, expected) in [
            (vec![written("7"), written("7")], 4, Some(Some(6 * second))),
            (vec![written("7"), written("8")], 4, None),
            (vec![None, written("7")], 4, None),
            (vec![written("7")], 10, None),
        ] {
            let mut agenda = Agenda::default();
            causes.into_iter().for_each(|cause| agenda.note(&key, cause));
            agenda.rest(
                key.clone(),
                Outlook { recheck: Some(10 * second), foreseen: Vec::from_iter(written("7")) },
                now,
            );
            assert_eq!(agenda.excuse(&key, now + later * second), expected);
            // A pass that then fails has foreseen nothing.
            assert_eq!(agenda.excuse(&key, now + later * second), expected);
        }
    }
}
