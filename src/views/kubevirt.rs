//! What a KubeVirt VirtualMachineInstance says about its VM.

use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use super::addresses;
use crate::crd::{items, parsed, resource};
use crate::domain::{Details, Facts, Mac, Observation, ObservationFlag, parse_address};

pub fn instance_resource() -> ApiResource {
    resource("kubevirt.io", "v1", "VirtualMachineInstance", "virtualmachineinstances")
}

pub fn machine_resource() -> ApiResource {
    resource("kubevirt.io", "v1", "VirtualMachine", "virtualmachines")
}

pub fn data_volume_resource() -> ApiResource {
    resource("cdi.kubevirt.io", "v1beta1", "DataVolume", "datavolumes")
}

pub fn instance_facts(instance: &DynamicObject) -> Facts {
    read_instance(instance).0
}

/// A VM that is not running has MACs and no addresses: its status keeps the last ones, which others may have by now.
pub fn read_instance(instance: &DynamicObject) -> (Facts, Details) {
    let status = &instance.data["status"];
    let is_running = status["phase"] == "Running" && instance.metadata.deletion_timestamp.is_none();
    let declared = items(&instance.data["spec"]["domain"]["devices"]["interfaces"]);
    // An interface with no name exists only in the guest, which can give it any MAC and address.
    let reported =
        items(&status["interfaces"]).iter().filter(|nic| nic["name"].as_str().is_some_and(|n| !n.is_empty()));

    let (mut observations, mut aliases) = (Vec::new(), Vec::new());
    for nic in reported {
        let declaration =
            declared.iter().find(|declaration| declaration["name"] == nic["name"]).unwrap_or(&Value::Null);
        let Some(mac) = parsed(&nic["mac"]).or_else(|| parsed(&declaration["macAddress"])) else { continue };
        let first = nic["ipAddress"].as_str().and_then(parse_address);
        let addresses = Vec::from_iter(first.into_iter().chain(addresses(&nic["ipAddresses"])).filter(|_| is_running));
        match masquerade(mac, declaration) {
            Some(observation) => observations.push(observation),
            None => {
                aliases.extend(Observation::aliases_of_nic(mac, &addresses));
                observations.extend(Observation::of_nic(mac, addresses));
            }
        }
    }
    for declaration in declared {
        if let Some(mac) = parsed(&declaration["macAddress"]).filter(|&mac| observations.iter().all(|s| s.mac != mac)) {
            observations.push(masquerade(mac, declaration).unwrap_or(Observation::new(mac, None)));
        }
    }
    (Facts { sightings: observations, host: None }, Details { aliases, ..Details::default() })
}

/// Flags an interface that uses masquerade, which has no usable address. Status shows either the pod's, which the guest
/// does not have, or the guest's, which is the same in every such guest.
fn masquerade(mac: Mac, declaration: &Value) -> Option<Observation> {
    declaration["masquerade"]
        .is_object()
        .then(|| Observation { caveat: Some(ObservationFlag::Masquerade), ..Observation::new(mac, None) })
}
