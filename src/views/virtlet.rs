//! What a Virtlet VM's pod says about the VM, through Multus's network status.

use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::Value;

use super::addresses;
use crate::crd::{items, parsed};
use crate::domain::{Details, Facts, Observation, parse_address};

const RUNTIME: &str = "kubernetes.io/target-runtime";
/// Multus 3 wrote the plural, and Multus 4 writes the singular. They are alternatives, never added together.
const NETWORK_STATUS: [&str; 2] = ["k8s.v1.cni.cncf.io/network-status", "k8s.v1.cni.cncf.io/networks-status"];

pub fn is_vm(pod: &ObjectMeta) -> bool {
    pod.annotations.as_ref().and_then(|all| all.get(RUNTIME)).is_some_and(|runtime| runtime == "virtlet.cloud")
}

pub fn pod_facts(pod: &DynamicObject) -> Facts {
    read_pod(pod).0
}

/// Reads the VM's MACs and addresses. A pod that is not a running Virtlet VM gives none.
pub fn read_pod(pod: &DynamicObject) -> (Facts, Details) {
    let is_running = pod.data["status"]["phase"] == "Running" && pod.metadata.deletion_timestamp.is_none();
    let status = NETWORK_STATUS
        .iter()
        .find_map(|key| pod.annotations().get(*key))
        .filter(|_| is_vm(&pod.metadata) && is_running);
    let networks: Value = status.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let pod_address = pod.data["status"]["podIP"].as_str().and_then(parse_address);

    let (mut observations, mut aliases) = (Vec::new(), Vec::new());
    for network in items(&networks) {
        let Some(mac) = parsed(&network["mac"]) else { continue };
        let mut addresses = addresses(&network["ips"]);
        // The pod's own address belongs to the default network alone.
        if addresses.is_empty() && (network["default"] == true || items(&networks).len() == 1) {
            addresses.extend(pod_address);
        }
        aliases.extend(Observation::aliases_of_nic(mac, &addresses));
        observations.extend(Observation::of_nic(mac, addresses));
    }
    (Facts { sightings: observations, host: None }, Details { aliases, ..Details::default() })
}
