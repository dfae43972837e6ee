//! Takes one node out of a cluster: drains it, has it leave etcd, and resets it.

use std::slice;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Capability, Change, Deadline, Definition, Ending, Lane, Need, Risk, Traits, located};
use crate::domain::{ClusterState, Indeterminate, Member, NodeName, Topology};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remove {
    pub node: NodeName,
    /// Whether the node is dead, and so is neither drained nor reset.
    pub ungraceful: bool,
}

impl Definition for Remove {
    fn traits(&self) -> Traits {
        Traits {
            name: "remove",
            needs: Capability::Remove,
            risk: Risk::Destructive,
            lane: Lane::Change,
            deadline: Deadline { hours: 6, minutes_per_host: 15 },
        }
    }

    fn title(&self, topology: &Topology) -> String {
        let how = if self.ungraceful { "without contacting it" } else { "and reset it" };
        format!("remove {} {how}", located(topology.member(&self.node)))
    }

    fn need(&self, member: &Member) -> Need {
        match member.name == self.node {
            true if self.ungraceful => Need::Untouched,
            true => Need::Required,
            false => Need::any_control_plane(member),
        }
    }

    fn variables(&self) -> Value {
        json!({"bpa_nodes": [self.node], "bpa_ungraceful": self.ungraceful})
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        cluster.topology = ending.topology.clone();
        cluster.remove_member(&self.node);
    }

    fn on_failure(&self, cluster: &mut ClusterState, ending: &Ending) {
        if ending.may_have_changed_hosts() {
            cluster.set_indeterminate(slice::from_ref(&self.node), Indeterminate::Membership);
        }
    }

    fn change(&self) -> Option<Change<'_>> {
        Some(Change::Remove { node: &self.node, ungraceful: self.ungraceful })
    }
}
