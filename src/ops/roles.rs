//! Gives masters the worker role, or takes it from them, in place.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Capability, Change, Deadline, Definition, Ending, Lane, Need, Risk, Traits};
use crate::{
    domain::{ClusterState, Indeterminate, Member, NodeName, Topology},
    text::list,
};

/// The run's topology has the roles that the nodes are to get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roles {
    pub nodes: Vec<NodeName>,
}

impl Definition for Roles {
    fn traits(&self) -> Traits {
        Traits {
            name: "roles",
            needs: Capability::Roles,
            risk: Risk::Disruptive,
            lane: Lane::Change,
            deadline: Deadline { hours: 2, minutes_per_host: 1 },
        }
    }

    fn title(&self, topology: &Topology) -> String {
        let change = |member: &Member| match member.roles.is_worker() {
            true => format!("let {} run workloads", member.name),
            false => format!("keep workloads off {}", member.name),
        };
        list(self.nodes.iter().filter_map(|name| topology.member(name)).map(change), ", ")
    }

    fn need(&self, member: &Member) -> Need {
        Need::any_control_plane(member)
    }

    fn variables(&self) -> Value {
        json!({"bpa_nodes": self.nodes})
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        cluster.topology = ending.topology_after(self.change());
    }

    fn on_failure(&self, cluster: &mut ClusterState, ending: &Ending) {
        if ending.may_have_changed_hosts() {
            cluster.set_indeterminate(&self.nodes, Indeterminate::Roles);
        }
    }

    fn change(&self) -> Option<Change<'_>> {
        Some(Change::Roles { nodes: &self.nodes })
    }
}
