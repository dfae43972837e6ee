//! Wipes Kubernetes from the hosts of a cluster that is being deleted.

use serde::{Deserialize, Serialize};

use super::{Capability, Change, Deadline, Definition, Ending, Lane, Need, Risk, Traits, located};
use crate::domain::{ClusterState, Member, Topology};

/// The run's topology has only the hosts that are to be wiped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reset {}

impl Definition for Reset {
    fn traits(&self) -> Traits {
        Traits {
            name: "reset",
            needs: Capability::Reset,
            // Setting `deletionPolicy: Reset` and then deleting is consent enough, unless approval is always required.
            risk: Risk::Disruptive,
            lane: Lane::Change,
            deadline: Deadline { hours: 2, minutes_per_host: 5 },
        }
    }

    fn title(&self, topology: &Topology) -> String {
        format!("reset {}", located(&topology.members))
    }

    fn need(&self, _: &Member) -> Need {
        Need::Required
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        ending.targets.iter().for_each(|target| cluster.remove_member(&target.name));
    }

    /// Every host stays a member, so the next try wipes them all again.
    fn on_failure(&self, _: &mut ClusterState, _: &Ending) {}

    fn change(&self) -> Option<Change<'_>> {
        Some(Change::Reset)
    }
}
