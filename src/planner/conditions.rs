//! Builds conditions as kstatus has them, without ever restamping one that has not changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::Decision;
use crate::{crd::Reason, text::clip};

pub(super) const MAX_MESSAGE_BYTES: usize = 4000;

pub struct Conditions<'a> {
    previous: &'a [Condition],
    generation: Option<i64>,
    now: Time,
    built: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn new(previous: &'a [Condition], generation: Option<i64>, now: Time) -> Self {
        Self { previous, generation, now, built: Vec::new() }
    }

    /// `Ready`, and with it `Reconciling` or `Stalled`, which exist only while they are true.
    pub fn with_decision(mut self, Decision { reason, message }: &Decision) -> Self {
        let is_ready = *reason == Reason::Installed;
        self.set("Ready", is_ready, &reason.to_string(), message);
        if !is_ready {
            self.set(if reason.is_stalled() { "Stalled" } else { "Reconciling" }, true, &reason.to_string(), message);
        }
        self
    }

    pub fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        self.push(kind, if holds { "True" } else { "False" }, reason, message);
    }

    pub fn set_unknown(&mut self, kind: &str, reason: &str, message: &str) {
        self.push(kind, "Unknown", reason, message);
    }

    fn push(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let unchanged = self.previous.iter().find(|old| old.type_ == kind && old.status == status);
        self.built.push(Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: clip(message, MAX_MESSAGE_BYTES),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or(&self.now, |old| &old.last_transition_time).clone(),
        });
    }

    /// Repeats a condition about which nothing new is known.
    pub fn keep(&mut self, kind: &str) {
        let old = self.previous.iter().find(|old| old.type_ == kind);
        self.built.extend(old.map(|old| Condition { observed_generation: self.generation, ..old.clone() }));
    }
}

impl From<Conditions<'_>> for Vec<Condition> {
    fn from(conditions: Conditions) -> Self {
        conditions.built
    }
}
