//! What a master says of an archive that it has made. It is stored with the backup, so fields may only be added.

use serde::{Deserialize, Serialize};

use super::{objects::Peer, version::Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub sha256: String,
    pub cluster_id: String,
    pub version: Version,
    pub revision: u64,
    /// The certificate of the cluster's authority, and its hash as a host reports it.
    pub authority: String,
    pub authority_hash: String,
    pub pod_subnet: String,
    pub service_subnet: String,
    pub endpoint: String,
    pub nodes: Vec<Peer>,
}

/// What makes restored etcd members one new cluster, which no former member can join.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NewCluster {
    /// As `--initial-cluster` takes them.
    pub members: String,
    pub token: String,
    pub revision: u64,
}
