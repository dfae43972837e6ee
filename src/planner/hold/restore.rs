//! Why a ClusterRestore cannot be planned. Only a person's edit ends these.

use thiserror::Error;

use crate::domain::{NodeName, Version};

#[derive(Clone, Debug, PartialEq, Error)]
pub enum RestoreTrouble {
    #[error("it names neither a backup nor a survivor; set backup or fromSurvivor")]
    NoSource,
    #[error("the Provisioning does not say where its backups are; set spec.backup")]
    NoStore,
    #[error(
        "the store has no backup {name:?}{}; `bpa backups` lists those that were found",
        match .unreadable {
            0 => String::new(),
            count => format!(", unless it is among the {count} there that age-key in the backup Secret does not open"),
        }
    )]
    NoSuchBackup { name: String, unreadable: usize },
    #[error(
        "other clusters have had this one's name, so the latest backup may be theirs; choose one from `bpa backups -o wide`"
    )]
    Namesakes,
    #[error("{0:?} is no master that is in the cluster and stays in the spec; name one in fromSurvivor")]
    NoSurvivor(String),
    #[error(
        "{0} is a member that the spec no longer has; put it back until the restore is done, or list it in \
         spec.ungracefulRemovals if it is dead"
    )]
    Leaving(NodeName),
    #[error(
        "{0} is a backup of another cluster of this name; to restore it, create the ClusterRestore before a new \
         Provisioning, on machines that run no cluster"
    )]
    Foreign(String),
    #[error(
        "{id} is a backup of Kubernetes {its}, which {runs} cannot take; restore it with a new Provisioning that has \
         kubernetesVersion: {its}"
    )]
    Version { id: String, its: Version, runs: Version },
}
