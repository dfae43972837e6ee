//! The record: what is installed, and the run that is changing it. Plans compare the spec with this.
//!
//! It is stored, so every later release must read it. Add fields with defaults; anything else needs a new
//! `format` and a migration in [`Record::decode`].

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Key, Mac, Member, NodeName, Package, PoolMachine, Topology, Version};

/// The record's key in its ConfigMap.
pub const RECORD_KEY: &str = "record.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    /// Whether an install has succeeded. Until then, members are machines that a failed one may have changed.
    pub installed: bool,
    pub layout: Topology,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pool_machines: Vec<PoolMachine>,
    /// Named machines that are held for the cluster while its pools' machines come up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<Member>,
    /// What `PodSubnet: auto` stands for. It holds through every try at the install.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picked_subnet: Option<IpNet>,
    /// The version that a failed upgrade may have left some nodes at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrading_to: Option<Version>,
    /// The run that is under way, or that failed and has not been retried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// The last few runs before it, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastRun>,
    /// The edit whose plan was approved, so that its later steps need no second approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    /// Each machine's SSH public keys, as `TYPE BASE64`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_keys: BTreeMap<Mac, Vec<String>>,
    /// By Software resource, then by node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub software: BTreeMap<String, BTreeMap<NodeName, SoftwareResult>>,
}

/// What one Job does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Step {
    Install,
    /// All masters, or all workers.
    Add {
        nodes: Vec<NodeName>,
    },
    Remove {
        node: NodeName,
        ungraceful: bool,
    },
    /// These masters gain or lose the worker role.
    Roles {
        nodes: Vec<NodeName>,
    },
    Upgrade {
        to: Version,
    },
    Reset,
    Software {
        name: String,
        packages: BTreeMap<NodeName, Vec<Package>>,
    },
}

impl Step {
    /// What a Job's command calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Add { .. } => "add",
            Self::Remove { .. } => "remove",
            Self::Roles { .. } => "roles",
            Self::Upgrade { .. } => "upgrade",
            Self::Reset => "reset",
            Self::Software { .. } => "software",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub run: Run,
    pub step: Step,
    /// The cluster as this run's inventory has it: with the nodes that join, and with the one that leaves.
    pub layout: Topology,
    pub contacts: Vec<SshTarget>,
    /// Of the spec that it was planned for.
    pub fingerprint: String,
    /// Whether its Job is known to have existed. If so, a missing Job is never created again.
    pub launched: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub number: i32,
    pub job: Key,
    /// The step in words.
    pub title: String,
    pub started: Time,
    /// Whether the Go operator made the Job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

/// A machine that a run may log in to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SshTarget {
    pub name: NodeName,
    pub address: IpAddr,
    pub mac: Mac,
    /// Whether the run stops if it does not answer.
    pub required: bool,
    /// Whether we have just made or imaged it, so that its sshd may be minutes away.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub booting: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub message: String,
    pub at: Time,
    /// False only when the run is known to have stopped before any change.
    pub may_have_changed_hosts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastRun {
    pub run: Run,
    pub finished: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SoftwareResult {
    /// The hash of the packages that the node was to get.
    pub packages: String,
    pub job: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            format: FORMAT,
            installed: false,
            layout: Topology::default(),
            pool_machines: Vec::new(),
            awaited: Vec::new(),
            picked_subnet: None,
            upgrading_to: None,
            attempt: None,
            history: Vec::new(),
            approved: None,
            host_keys: BTreeMap::new(),
            software: BTreeMap::new(),
        }
    }
}

impl Record {
    pub fn decode(text: &str) -> Result<Self, String> {
        if let Some(record) = serde_json::from_str::<Self>(text).ok().filter(|record| record.format == FORMAT) {
            return Ok(record);
        }
        let json: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        match json["format"].as_u64() {
            Some(format) if format == u64::from(FORMAT) => {
                serde_path_to_error::deserialize(json).map_err(|error| format!("it is damaged at {error}"))
            }
            Some(format) => Err(format!("it has format {format}, and this release reads only format {FORMAT}")),
            None => Err("it has no format number".into()),
        }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys")
    }

    pub fn cluster(&self) -> &str {
        &self.layout.settings.name
    }

    /// Whether it says nothing that is worth storing.
    pub fn is_blank(&self) -> bool {
        !self.installed
            && self.runs().next().is_none()
            && self.layout.members.is_empty()
            && self.pool_machines.is_empty()
    }

    /// The machines that no other cluster may take: the members, and those that the run is adding. May repeat one.
    pub fn machines(&self) -> impl Iterator<Item = &Member> {
        let joining = self.attempt.iter().flat_map(|attempt| &attempt.layout.members);
        self.layout.members.iter().chain(joining).chain(&self.awaited)
    }

    /// The BareMetalHosts that we may have claimed. May repeat one.
    pub fn hosts(&self) -> impl Iterator<Item = &Key> {
        let pooled = self.pool_machines.iter().filter_map(|machine| machine.place.host());
        self.machines().filter_map(|machine| machine.host.as_ref()).chain(pooled)
    }

    /// Oldest first, the attempt last.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.history.iter().map(|past| &past.run).chain(self.attempt.iter().map(|attempt| &attempt.run))
    }

    pub fn next_run_number(&self) -> i32 {
        self.runs().next_back().map_or(1, |run| run.number.saturating_add(1))
    }
}
