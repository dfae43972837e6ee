//! Joins nodes to a running cluster.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Capability, Change, Deadline, Definition, Ending, Lane, NamedSecret, Need, Risk, Traits, located};
use crate::domain::{ClusterState, Indeterminate, Member, NodeName, Topology};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Add {
    /// Either all of them are masters, or none is.
    pub nodes: Vec<NodeName>,
}

impl Definition for Add {
    fn traits(&self) -> Traits {
        Traits {
            name: "add",
            needs: Capability::Add,
            risk: Risk::Disruptive,
            lane: Lane::Change,
            deadline: Deadline { hours: 6, minutes_per_host: 15 },
        }
    }

    fn title(&self, topology: &Topology) -> String {
        let added = Vec::from_iter(self.nodes.iter().filter_map(|name| topology.member(name)));
        let role = if added.iter().any(|member| member.roles.is_master()) { "master" } else { "worker" };
        format!("add {role}{} {}", if added.len() == 1 { "" } else { "s" }, located(added))
    }

    fn need(&self, member: &Member) -> Need {
        Need::on(&self.nodes, member)
    }

    fn variables(&self) -> Value {
        json!({"bpa_nodes": self.nodes})
    }

    fn secrets(&self, topology: &Topology) -> Vec<NamedSecret> {
        NamedSecret::of_registries(topology)
    }

    fn on_success(&self, cluster: &mut ClusterState, ending: &Ending) {
        cluster.topology = ending.topology_after(self.change());
    }

    /// The nodes may have joined, and masters may be voting in etcd, so they are members until they are removed.
    fn on_failure(&self, cluster: &mut ClusterState, ending: &Ending) {
        if ending.may_have_changed_hosts() {
            cluster.topology.members.clone_from(&ending.topology.members);
            cluster.set_indeterminate(&self.nodes, Indeterminate::Membership);
        }
    }

    fn change(&self) -> Option<Change<'_>> {
        Some(Change::Add { nodes: &self.nodes })
    }
}
