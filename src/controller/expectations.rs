//! Decides whether a queued reconcile must run, and when the next one is due. It does no I/O, and is given the time.
//!
//! The operator's own writes come back as watch events. Each reconcile says which events it expects, so that those do
//! not cost a second one. An event may arrive before its write has returned, so triggers are only collected as they
//! come, and are compared with the expectations when the next reconcile is about to start.
//!
//! A wrong expectation or a lost event would leave a resource unreconciled, so each is also resynced on a slow timer.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{domain::Key, jitter::jittered};

/// The longest time between two reconciles of a resource. Jitter shortens it by up to half.
const RESYNC: Duration = Duration::from_secs(600);

/// A watch event that the operator's own writes can cause.
#[derive(Clone, Debug, PartialEq)]
pub enum SelfEvent {
    /// An object now has this `resourceVersion`.
    Written(String),
    /// A Job changed, and has neither finished nor been deleted.
    JobIsUnfinished,
    /// A Job's pod changed, and has neither finished nor run into trouble.
    PodIsUntroubled,
}

/// What a successful reconcile returns.
#[derive(Default)]
pub struct ReconcileResult {
    /// When the plan may change with no event to announce it.
    pub requeue_after: Option<Duration>,
    /// The events that cannot change the plan.
    pub expected: Vec<SelfEvent>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Run,
    Skip { requeue_after: Duration },
}

#[derive(Default)]
pub struct Expectations {
    /// Why each resource has been enqueued since its last reconcile began. `None` is a trigger that is never expected.
    triggers: HashMap<Key, Vec<Option<SelfEvent>>>,
    /// The events that each resource's last reconcile expects, and the time at which the next one must run anyway.
    expected: HashMap<Key, (Vec<SelfEvent>, Instant)>,
}

impl Expectations {
    pub fn record_trigger(&mut self, key: &Key, trigger: Option<SelfEvent>) {
        let triggers = self.triggers.entry(key.clone()).or_default();
        if !triggers.contains(&None) {
            triggers.push(trigger);
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.triggers.remove(key);
        self.expected.remove(key);
    }

    /// How many resources are waiting for a reconcile.
    pub fn queue_depth(&self) -> usize {
        self.triggers.len()
    }

    /// Decides whether a queued reconcile can be skipped, and clears the resource's pending triggers.
    ///
    /// If the last reconcile expected every trigger since, and its requeue time has not come, planning again would give
    /// the same plan.
    pub fn should_skip(&mut self, key: &Key, now: Instant) -> Verdict {
        let triggers = self.triggers.remove(key).unwrap_or_default();
        let Some((expected, due)) = self.expected.remove(key) else { return Verdict::Run };
        let is_expected = |trigger: &Option<SelfEvent>| trigger.as_ref().is_some_and(|event| expected.contains(event));
        if !triggers.iter().all(is_expected) || due <= now {
            return Verdict::Run;
        }
        self.expected.insert(key.clone(), (expected, due));
        Verdict::Skip { requeue_after: due - now }
    }

    /// Stores what a successful reconcile expects. Returns the delay until the next one: the requeue that it asked for
    /// or the resync, whichever is sooner.
    pub fn record_result(&mut self, key: Key, result: ReconcileResult, now: Instant) -> Duration {
        let delay = result.requeue_after.unwrap_or(Duration::MAX).min(jittered(RESYNC));
        if !result.expected.is_empty() {
            self.expected.insert(key, (result.expected, now + delay));
        }
        delay
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn written(version: &str) -> Option<SelfEvent> {
        Some(SelfEvent::Written(version.into()))
    }

    fn expecting(version: &str, requeue_after: Option<Duration>) -> ReconcileResult {
        ReconcileResult { requeue_after, expected: Vec::from_iter(written(version)) }
    }

    #[test]
    fn only_expected_events_are_skipped_and_only_until_the_requeue() {
        let (key, now) = (Key::new("a", "b"), Instant::now());
        for (triggers, later, verdict) in [
            (vec![written("7"), written("7")], 4, Verdict::Skip { requeue_after: 6 * SECOND }),
            (vec![written("7"), written("8")], 4, Verdict::Run),
            (vec![None, written("7")], 4, Verdict::Run),
            (vec![written("7")], 10, Verdict::Run),
        ] {
            let mut expectations = Expectations::default();
            triggers.into_iter().for_each(|trigger| expectations.record_trigger(&key, trigger));
            assert_eq!(expectations.record_result(key.clone(), expecting("7", Some(10 * SECOND)), now), 10 * SECOND);
            assert_eq!(expectations.should_skip(&key, now + later * SECOND), verdict);
            // A reconcile that runs and fails records no result, and its retry must not be skipped.
            assert_eq!(expectations.should_skip(&key, now + later * SECOND), verdict);
        }
    }

    #[test]
    fn every_result_is_requeued_within_ten_minutes_and_not_all_at_once() {
        let (key, now, mut expectations) = (Key::new("a", "b"), Instant::now(), Expectations::default());
        let results = [ReconcileResult::default(), expecting("7", None), expecting("7", Some(3600 * SECOND))];
        let delays = results.map(|result| expectations.record_result(key.clone(), result, now));
        assert!(delays.iter().all(|delay| (300 * SECOND..=600 * SECOND).contains(delay)), "{delays:?}");
        assert!(HashSet::from(delays).len() > 1, "{delays:?}");
    }

    #[test]
    fn skipped_events_do_not_put_off_the_resync() {
        let (key, now, mut expectations) = (Key::new("a", "b"), Instant::now(), Expectations::default());
        let resync = expectations.record_result(key.clone(), expecting("7", None), now);
        for elapsed in [SECOND, resync - SECOND] {
            expectations.record_trigger(&key, written("7"));
            let verdict = expectations.should_skip(&key, now + elapsed);
            assert_eq!(verdict, Verdict::Skip { requeue_after: resync - elapsed });
        }
        assert_eq!(expectations.should_skip(&key, now + resync), Verdict::Run);
    }
}
