//! Reads what the store holds, for a restore that cannot go by a ClusterBackup alone. It needs no host.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Capability, Deadline, Definition, Ending, Lane, NamedSecret, Need, Risk, Situation, Traits};
use crate::domain::{BackupStore, ClusterState, Member, RunResult, Topology};

pub const NAME: &str = "find-backups";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindBackups {
    pub store: BackupStore,
    /// Stands for the request, so that the store is searched once for it.
    pub search: String,
}

impl Definition for FindBackups {
    fn traits(&self) -> Traits {
        Traits {
            name: NAME,
            needs: Capability::OwnPlaybooks,
            risk: Risk::ReadOnly,
            lane: Lane::Maintenance,
            deadline: Deadline { hours: 1, minutes_per_host: 0 },
        }
    }

    fn title(&self, _: &Topology) -> String {
        "look for backups in the store".into()
    }

    fn need(&self, _: &Member) -> Need {
        Need::Untouched
    }

    fn variables(&self) -> Value {
        json!({"bpa_needs_no_host": true, "bpa_store": self.store})
    }

    fn secrets(&self, _: &Topology) -> Vec<NamedSecret> {
        vec![NamedSecret::of_store(&self.store)]
    }

    fn claim(&self) -> Option<&String> {
        self.store.claim.as_ref()
    }

    fn is_still_wanted(&self, situation: &Situation) -> bool {
        situation.backup.is_some_and(|policy| policy.store == self.store)
    }

    /// Without a catalog, `latest` would be chosen among whatever ClusterBackups are left.
    fn check_result(&self, result: &RunResult, _: &Topology) -> Result<(), String> {
        result.catalog.as_ref().map(drop).ok_or_else(|| "it ended, but did not report what the store holds".into())
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        cluster.backups.searched_for = Some(self.search.clone());
        cluster.backups.note_catalog(ending.result.catalog.as_ref());
    }

    fn on_failure(&self, _: &mut ClusterState, _: &Ending) {}
}
