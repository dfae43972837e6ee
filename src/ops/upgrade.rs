//! Upgrades Kubernetes on every node, control planes first.

use serde::{Deserialize, Serialize};

use super::{Capability, Change, Deadline, Definition, Ending, Lane, NamedSecret, Need, Risk, Traits};
use crate::domain::{ClusterState, Member, Topology, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    pub to: Version,
}

impl Definition for Upgrade {
    fn traits(&self) -> Traits {
        Traits {
            name: "upgrade",
            needs: Capability::Upgrade,
            risk: Risk::Disruptive,
            lane: Lane::Change,
            deadline: Deadline { hours: 6, minutes_per_host: 60 },
        }
    }

    fn title(&self, _: &Topology) -> String {
        format!("upgrade to {}", self.to)
    }

    fn need(&self, _: &Member) -> Need {
        Need::Required
    }

    fn secrets(&self, topology: &Topology) -> Vec<NamedSecret> {
        NamedSecret::of_registries(topology)
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        cluster.topology = ending.topology.clone();
        cluster.upgrading_to = None;
    }

    fn on_failure(&self, cluster: &mut ClusterState, ending: &Ending) {
        if ending.may_have_changed_hosts() {
            cluster.upgrading_to = Some(self.to);
        }
    }

    fn change(&self) -> Option<Change<'_>> {
        Some(Change::Upgrade)
    }
}
