//! Drains and reboots nodes, one at a time, when a person asks.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Capability, Deadline, Definition, Ending, Lane, Need, Risk, Situation, Traits};
use crate::{
    domain::{ClusterState, Member, NodeName, Topology, short_hash},
    text::list,
};

const NAME: &str = "reboot";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reboot {
    pub nodes: Vec<NodeName>,
    /// Any text for all nodes, or `TEXT/NODE,NODE` for those.
    pub request: String,
    /// Hosts remember it, so that a run which is tried again does not reboot them twice.
    pub round: String,
}

impl Definition for Reboot {
    fn traits(&self) -> Traits {
        Traits {
            name: NAME,
            needs: Capability::OwnPlaybooks,
            risk: Risk::Disruptive,
            lane: Lane::Change,
            deadline: Deadline { hours: 2, minutes_per_host: 60 },
        }
    }

    fn propose(situation: &Situation) -> Option<Self> {
        let request = situation.request(NAME)?;
        let named = request.split_once('/').map(|(_, names)| Vec::from_iter(names.split(',').map(str::trim)));
        let names = situation.cluster.topology.members.iter().map(|member| &member.name);
        let nodes = Vec::from_iter(
            names.filter(|name| named.as_ref().is_none_or(|named| named.contains(&name.as_str()))).cloned(),
        );
        let round = short_hash(&(&request, situation.cluster.reboots));
        (!nodes.is_empty()).then_some(Self { nodes, request, round })
    }

    fn title(&self, _: &Topology) -> String {
        format!("reboot {}", list(&self.nodes, ", "))
    }

    fn need(&self, member: &Member) -> Need {
        Need::on(&self.nodes, member)
    }

    fn variables(&self) -> Value {
        json!({"bpa_nodes": self.nodes, "bpa_round": self.round})
    }

    fn request(&self) -> Option<&String> {
        Some(&self.request)
    }

    fn on_success(&self, cluster: &mut ClusterState, _: &Ending) {
        cluster.reboots = Some(cluster.reboots.unwrap_or_default().wrapping_add(1));
    }

    fn on_failure(&self, _: &mut ClusterState, _: &Ending) {}
}
