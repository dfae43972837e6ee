//! Backups and restores as users write them. Doc comments here are the text of `kubectl explain`.
//!
//! Neither resource has a status subresource. A ClusterBackup without a status is a request, so one that describes a
//! stored backup has to be created, and copied, together with its status.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their type")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupSpec {
    /// A Secret in this namespace with the key age-key and, unless claimName is set, with url, access-key-id and
    /// secret-access-key.
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: String,
    /// A PersistentVolumeClaim in this namespace, which holds the backups in place of an S3 store.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: Option<String>,
    /// The time between backups, such as 30m, 12h (the default) or 7d.
    #[schemars(length(max = 20))]
    pub every: Option<String>,
    /// How many backups are kept. The default is 14.
    #[schemars(range(min = 1, max = 200))]
    pub keep: Option<i32>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct LastBackup {
    /// Its ClusterBackup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// When its snapshot was taken.
    pub taken_at: Time,
}

/// Whose backup it is.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "bpa.akraino.org",
    version = "v1alpha1",
    kind = "ClusterBackup",
    namespaced,
    shortname = "bpabackup",
    status = "ClusterBackupStatus",
    doc = "One backup of a cluster. Creating one asks for a backup now.",
    printcolumn(name = "Provisioning", type_ = "string", json_path = ".spec.provisioning"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Taken", type_ = "date", json_path = ".status.takenAt"),
    printcolumn(name = "Size", type_ = "integer", json_path = ".status.size"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.kubernetesVersion"),
    printcolumn(name = "Proved", type_ = "boolean", json_path = ".status.proved")
)]
#[x_kube(validation = Rule::new("self == oldSelf").message("cannot change; create another ClusterBackup"))]
#[serde(deny_unknown_fields)]
pub struct ClusterBackupSpec {
    /// The Provisioning, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub provisioning: String,
}

/// Where the backup is, and what it holds.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ClusterBackupStatus {
    /// Pending, Running, Completed, Unreadable if it is damaged or the key does not open it, or Gone once the store no
    /// longer has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<BackupPhase>,
    /// Ready, whose message says what it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub stored: Option<StoredBackup>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum BackupPhase {
    Pending,
    Running,
    Completed,
    Unreadable,
    Gone,
}

/// What a Job reports of a backup that the store has.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct StoredBackup {
    /// Its name in the store.
    pub id: String,
    /// The URL of its archive, or the archive's path in the PersistentVolumeClaim.
    pub location: String,
    /// When its snapshot was taken.
    pub taken_at: Time,
    /// Its size in the store, in bytes.
    pub size: i64,
    /// etcd's revision in it.
    pub revision: i64,
    /// The release that the cluster ran.
    pub kubernetes_version: String,
    /// Whether a throw-away etcd was restored from it and served its data, and the store gave it back whole.
    pub proved: bool,
    /// Tells its cluster from others of the same name.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// The ClusterBackup that asked for it, if a person did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_as: Option<String>,
    /// The kind of change that it was taken before, such as upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
}

/// What to restore the cluster from.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "bpa.akraino.org",
    version = "v1alpha1",
    kind = "ClusterRestore",
    namespaced,
    shortname = "bparestore",
    status = "ClusterRestoreStatus",
    doc = "A request to restore a cluster. It is carried out once, after its plan has been approved.",
    printcolumn(name = "Provisioning", type_ = "string", json_path = ".spec.provisioning"),
    printcolumn(name = "Backup", type_ = "string", json_path = ".spec.backup"),
    printcolumn(name = "Survivor", type_ = "string", json_path = ".spec.fromSurvivor"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("has(self.backup) != has(self.fromSurvivor)").message("set either backup or fromSurvivor"))]
#[x_kube(validation = Rule::new("self.provisioning == oldSelf.provisioning").message("provisioning cannot change"))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterRestoreSpec {
    /// The Provisioning, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub provisioning: String,
    /// A ClusterBackup, a backup's name in the store, or latest for the newest from before this request.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub backup: Option<String>,
    /// The living master whose data is to be kept, after etcd has lost its quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub from_survivor: Option<String>,
    /// Goes ahead without first backing up a cluster that still answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_backup: Option<bool>,
}

/// How far the restore has got.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct ClusterRestoreStatus {
    /// Pending, AwaitingApproval, Running, Failed or Completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<RestorePhase>,
    /// Ready, whose message says what it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum RestorePhase {
    Pending,
    AwaitingApproval,
    Running,
    Failed,
    Completed,
}
