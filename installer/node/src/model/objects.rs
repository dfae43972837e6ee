//! The few fields that we read of the cluster's objects. Whole types would multiply the agent's size.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Debug, Deserialize)]
pub struct List<T> {
    pub metadata: Metadata,
    pub items: Vec<T>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub deletion_timestamp: Option<String>,
    pub owner_references: Vec<Value>,
}

#[derive(Debug, Deserialize)]
pub struct Named {
    pub metadata: Metadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub message: String,
}

fn readiness(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.kind == "Ready")
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "podCIDR")]
    pub pod_cidr: String,
    /// Kept whole, since they are written back.
    pub taints: Vec<Value>,
    pub unschedulable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub addresses: Vec<Address>,
    pub conditions: Vec<Condition>,
    pub node_info: NodeInfo,
}

#[derive(Debug, Deserialize)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
    pub container_runtime_version: String,
    #[serde(rename = "machineID")]
    pub machine_id: String,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        readiness(&self.status.conditions).is_some_and(|ready| ready.status == "True")
    }

    pub fn readiness_message(&self) -> &str {
        readiness(&self.status.conditions).map_or("", |ready| &ready.message)
    }

    pub fn is_control_plane(&self) -> bool {
        self.metadata.labels.contains_key(CONTROL_PLANE)
    }
}

/// What agents and backups keep of a Node. A kubelet reports its own address, so that stays text until it is used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub address: String,
    pub pod_subnet: String,
    pub control_plane: bool,
}

impl From<Node> for Peer {
    fn from(node: Node) -> Self {
        let control_plane = node.is_control_plane();
        let internal = node.status.addresses.into_iter().find(|entry| entry.kind == "InternalIP");
        let address = internal.map(|entry| entry.address).unwrap_or_default();
        Self { name: node.metadata.name, address, pod_subnet: node.spec.pod_cidr, control_plane }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub host_network: bool,
    pub containers: Vec<Container>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub image: String,
    pub command: Vec<String>,
    pub ports: Vec<Value>,
    pub liveness_probe: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<Value>,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        readiness(&self.status.conditions).is_some_and(|ready| ready.status == "True")
    }

    /// What its status says of why it does not run.
    pub fn trouble(&self) -> String {
        let waiting = self.status.container_statuses.iter().map(|status| &status["state"]["waiting"]);
        let words = waiting.flat_map(|waiting| [&waiting["reason"], &waiting["message"]]).filter_map(Value::as_str);
        Vec::from_iter(words.chain([self.status.message.as_str()])).join(" ").trim().into()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub message: String,
}
