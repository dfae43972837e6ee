//! What the spec, the record and a Job say of a cluster's backups.

use std::{num::NonZeroUsize, time::Duration};

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};

use super::{is_dns_name, short_hash};
use crate::crd::{BackupSpec, LastBackup, StoredBackup};

const DEFAULT_EVERY: Duration = Duration::from_hours(12);
const EVERY: std::ops::RangeInclusive<Duration> = Duration::from_mins(1)..=Duration::from_hours(24 * 366);
const DEFAULT_KEEP: i32 = 14;
const MAX_KEEP: i32 = 200;
/// More than can be served before the watch has shown the first one's status.
const SERVED_KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackupStore {
    pub secret: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BackupPolicy {
    pub store: BackupStore,
    pub every_seconds: i64,
    pub keep: i32,
}

impl BackupPolicy {
    pub fn parse(BackupSpec { secret_name, claim_name, every, keep }: &BackupSpec) -> Result<Self, String> {
        let names = [("secretName", Some(secret_name)), ("claimName", claim_name.as_ref())];
        if let Some((field, Some(name))) = names.iter().find(|(_, name)| name.is_some_and(|name| !is_dns_name(name))) {
            return Err(format!(
                "spec.backup.{field}: {name:?} is not an object's name; use lower-case letters, digits, '-' and '.'"
            ));
        }
        let interval = every.as_deref().map_or(Some(DEFAULT_EVERY), |text| humantime::parse_duration(text).ok());
        let interval = interval.filter(|interval| EVERY.contains(interval)).ok_or_else(|| {
            let text = every.as_deref().unwrap_or_default();
            format!(
                "spec.backup.every: {text:?} is not a time from a minute to a year; write one such as 30m, 12h or 7d"
            )
        })?;
        let keep = keep.unwrap_or(DEFAULT_KEEP);
        if !(1..=MAX_KEEP).contains(&keep) {
            return Err(format!("spec.backup.keep: write a number from 1 to {MAX_KEEP}, not {keep}"));
        }
        let store = BackupStore { secret: secret_name.clone(), claim: claim_name.clone() };
        Ok(Self { store, every_seconds: interval.as_secs().cast_signed(), keep })
    }
}

/// A ClusterBackup or ClusterRestore that asks for a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub name: String,
    /// Tells it from another of its name.
    pub id: String,
}

impl Ticket {
    pub fn of(object: &DynamicObject) -> Self {
        let name = object.name_any();
        Self { id: short_hash(&(&name, &object.metadata.uid)), name }
    }
}

/// The record's part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupState {
    /// With the store that it went to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<(LastBackup, BackupStore)>,
    /// Whether one is due whatever the schedule says, as after a failure or a restore.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_owed: bool,
    /// The hash of the change that has had its backup, and has yet to succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_before: Option<String>,
    /// The hash of the last request for which the store was searched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub searched_for: Option<String>,
    /// Set from a restore that failed halfway until one succeeds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_half_restored: bool,
    /// How many backups the last catalog could not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<NonZeroUsize>,
    /// The ids of the last few tickets that were carried out. Their status says so too, but is written later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    served: Vec<String>,
}

impl BackupState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn last_in(&self, store: &BackupStore) -> Option<&LastBackup> {
        self.last.as_ref().filter(|(_, its)| its == store).map(|(last, _)| last)
    }

    pub fn note_catalog(&mut self, catalog: Option<&Catalog>) {
        self.unreadable = catalog.map_or(self.unreadable, |catalog| NonZeroUsize::new(catalog.unreadable.len()));
    }

    pub fn has_served(&self, ticket: &Ticket) -> bool {
        self.served.contains(&ticket.id)
    }

    pub fn note_served(&mut self, ticket: &Ticket) {
        self.served.push(ticket.id.clone());
        self.served.drain(..self.served.len().saturating_sub(SERVED_KEPT));
    }
}

/// What a Job has found in the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalog {
    /// Oldest first.
    pub backups: Vec<StoredBackup>,
    /// The ids of those that the key does not open, or that are damaged.
    pub unreadable: Vec<String>,
    /// The id of the one that this Job made.
    pub made: Option<String>,
}

impl StoredBackup {
    /// A ClusterBackup's users can write its status, and these two go to a Job.
    pub fn is_well_formed(&self) -> bool {
        is_dns_name(&self.id) && is_dns_name(&self.cluster_id)
    }
}
