//! The parts of a run that every operation shares. These types are part of the stored record.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{Key, Mac, NodeName};

/// One Job of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// Counts from 1 over the cluster's life, through both lanes.
    pub number: i32,
    pub job: Key,
    /// The operation in words, such as "upgrade to 1.34.3".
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
