//! What the store says of one backup. docs/backups.md describes the format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    pub id: String,
    pub taken_at: Timestamp,
    /// Of the archive before it is encrypted.
    pub sha256: String,
    /// Tells the cluster from others of its name that share the store.
    pub cluster_id: String,
    pub version: String,
    pub revision: i64,
    pub requested_as: Option<String>,
    pub before: Option<String>,
    /// What only bpa-node reads.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// What the operator is told of the store.
#[derive(Debug, Default, Serialize)]
pub struct Catalog {
    /// Oldest first.
    pub backups: Vec<Entry>,
    /// The backups that this key does not open, or that are damaged or of a later format.
    pub unreadable: Vec<String>,
}

/// A ClusterBackup's status has these fields.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: String,
    pub location: String,
    pub taken_at: Timestamp,
    pub size: u64,
    pub revision: i64,
    pub kubernetes_version: String,
    pub proved: bool,
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    pub requested_as: Option<String>,
    pub before: Option<String>,
}

impl Description {
    /// A description is stored only for a backup that has been proved.
    pub fn into_entry(self, location: String, size: u64) -> Entry {
        let Self { id, taken_at, cluster_id, version, revision, requested_as, before, .. } = self;
        let kubernetes_version = version;
        Entry {
            id,
            location,
            taken_at,
            size,
            revision,
            kubernetes_version,
            proved: true,
            cluster_id,
            requested_as,
            before,
        }
    }
}
