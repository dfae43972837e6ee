//! What runs have made of a cluster. This is the part of the record that operations read and change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{HostKeys, Indeterminate, Member, NodeName, Topology, Version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterState {
    /// Whether an install has succeeded. Until then, the members are machines that a failed one may have changed.
    pub installed: bool,
    #[serde(rename = "layout")]
    pub topology: Topology,
    /// The version that a failed upgrade may have left some nodes at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrading_to: Option<Version>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_keys: HostKeys,
    /// Each node's last result, by the name of the Software resource.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub software: BTreeMap<String, SoftwareResults>,
    /// Whether the kubeconfig Secret has held a kubeconfig, so that an empty or missing one means a loss.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kubeconfig_published: bool,
}

pub type SoftwareResults = BTreeMap<NodeName, SoftwareResult>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SoftwareResult {
    /// The hash of the packages that the node was to get.
    pub packages: String,
    pub job: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ClusterState {
    /// The members of an installed cluster. Before that, a recorded machine binds the spec to nothing.
    pub fn installed_members(&self) -> &[Member] {
        if self.installed { &self.topology.members } else { &[] }
    }

    /// Notes that a failed run may have left these members half-way.
    pub fn set_indeterminate(&mut self, nodes: &[NodeName], state: Indeterminate) {
        let members = self.topology.members.iter_mut().filter(|member| nodes.contains(&member.name));
        members.for_each(|member| member.unfinished = Some(state));
    }

    /// Takes a node out, with all that is recorded of it.
    pub fn remove_member(&mut self, node: &NodeName) {
        for member in self.topology.members.extract_if(.., |member| member.name == *node) {
            self.host_keys.remove(&member.mac);
        }
        self.software.values_mut().for_each(|results| drop(results.remove(node)));
    }
}
