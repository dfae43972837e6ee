//! The record as the first release's library had it. It converts to and from the operator's own through JSON.

use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::model::{Contact, Layout};
use crate::{
    domain::{Failure, Key, Mac, Member, NodeName, Package, PoolMachine, Run, SoftwareResult, Version},
    ops::Operation,
    store::{self, Claims, UnknownFields},
};

/// The record in format 1. What only later formats have is kept, but cannot be seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    pub installed: bool,
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pool_machines: Vec<PoolMachine>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<Member>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picked_subnet: Option<IpNet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrading_to: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastRun>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_keys: BTreeMap<Mac, Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub software: BTreeMap<String, BTreeMap<NodeName, SoftwareResult>>,
    #[serde(skip)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Step {
    Install,
    Add { nodes: Vec<NodeName> },
    Remove { node: NodeName, ungraceful: bool },
    Roles { nodes: Vec<NodeName> },
    Upgrade { to: Version },
    Reset,
    Software { name: String, packages: BTreeMap<NodeName, Vec<Package>> },
}

impl Step {
    pub(super) fn to_current(&self) -> Operation {
        serde_json::from_value(json!(self)).expect("every step is an operation")
    }

    pub fn name(&self) -> &'static str {
        self.to_current().traits().name
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub run: Run,
    pub step: Step,
    pub layout: Layout,
    pub contacts: Vec<Contact>,
    pub fingerprint: String,
    pub launched: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastRun {
    pub run: Run,
    pub finished: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Default for Record {
    fn default() -> Self {
        Self::from_current(&store::Record::default()).expect("format 1 holds a blank record")
    }
}

impl From<&Record> for Claims {
    fn from(record: &Record) -> Self {
        Self::of(&record.to_current().unwrap_or_default())
    }
}

impl Record {
    pub fn decode(text: &str) -> Result<Self, String> {
        Self::from_current(&store::Record::decode(text)?)
    }

    pub fn encode(&self) -> String {
        let mut json = json!(self);
        self.unknown.restore(&mut json);
        json.to_string()
    }

    pub(super) fn from_current(current: &store::Record) -> Result<Self, String> {
        let json = current.to_json();
        let mut record = Self::deserialize(&json).map_err(|error| format!("it has a later format: {error}"))?;
        record.unknown = UnknownFields::between(&json, &json!(record));
        if let Some(Attempt { step: Step::Software { packages, .. }, .. }) = &mut record.attempt
            && let Some(Operation::Software(software)) = current.maintenance.as_ref().map(|active| &active.operation)
        {
            let groups = software.groups().into_iter();
            packages.extend(
                groups.flat_map(|group| group.nodes.into_iter().map(move |node| (node, group.packages.clone()))),
            );
        }
        Ok(record)
    }

    pub(super) fn to_current(&self) -> Result<store::Record, String> {
        store::Record::decode(&self.encode())
    }

    pub fn cluster(&self) -> &str {
        &self.layout.settings.name
    }

    pub fn is_blank(&self) -> bool {
        !self.installed
            && self.runs().next().is_none()
            && self.layout.members.is_empty()
            && self.pool_machines.is_empty()
    }

    pub fn machines(&self) -> impl Iterator<Item = &Member> {
        let joining = self.attempt.iter().flat_map(|attempt| &attempt.layout.members);
        self.layout.members.iter().chain(joining).chain(&self.awaited)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Key> {
        let pooled = self.pool_machines.iter().filter_map(|machine| machine.place.host());
        self.machines().filter_map(|machine| machine.host.as_ref()).chain(pooled)
    }

    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.history.iter().map(|past| &past.run).chain(self.attempt.iter().map(|attempt| &attempt.run))
    }

    pub fn next_run_number(&self) -> i32 {
        self.runs().next_back().map_or(1, |run| run.number.saturating_add(1))
    }
}
