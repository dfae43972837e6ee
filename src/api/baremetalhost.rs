//! What Metal3's BareMetalHost and HardwareData say about a machine.

use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use super::{items, parsed, resource};
use crate::model::{Consumer, Facts, HostState, Sighting, parse_address};

/// The provisioning states in which a host has no operating system to log in to. Any other state is not waited for.
const STATES_WITHOUT_OS: [&str; 10] = [
    "registering",
    "match profile",
    "inspecting",
    "preparing",
    "available",
    "ready",
    "provisioning",
    "deprovisioning",
    "powering off before delete",
    "deleting",
];

pub fn host_resource() -> ApiResource {
    resource("metal3.io", "v1alpha1", "BareMetalHost", "baremetalhosts")
}

pub fn hardware_resource() -> ApiResource {
    resource("metal3.io", "v1alpha1", "HardwareData", "hardwaredata")
}

pub fn host_facts(host: &DynamicObject) -> Facts {
    let (spec, status) = (&host.data["spec"], &host.data["status"]);
    let mut sightings = nics(&status["hardware"]);
    sightings.extend(parsed(&spec["bootMACAddress"]).map(|mac| Sighting::new(mac, None)));
    let state = status["provisioning"]["state"].as_str().unwrap_or_default();
    let brings_own_os = spec["externallyProvisioned"] == true && state == "registering";
    let lacks_os = STATES_WITHOUT_OS.contains(&state) && !brings_own_os;
    Facts { sightings, host: Some(HostState { state: state.into(), lacks_os, consumer: consumer(host) }) }
}

pub fn hardware_facts(hardware: &DynamicObject) -> Facts {
    Facts { sightings: nics(&hardware.data["spec"]["hardware"]), host: None }
}

/// Who has claimed the host. Any value at all means that it is taken.
pub fn consumer(host: &DynamicObject) -> Option<Consumer> {
    let reference = host.data["spec"].get("consumerRef").filter(|reference| !reference.is_null())?;
    let field = |name: &str| reference[name].as_str().unwrap_or_default().to_owned();
    Some(Consumer {
        group: field("apiVersion").split_once('/').map(|(group, _)| group.to_owned()).unwrap_or_default(),
        kind: field("kind"),
        namespace: field("namespace"),
        name: field("name"),
    })
}

fn nics(hardware: &Value) -> Vec<Sighting> {
    let sighting = |nic: &Value| Some(Sighting::new(parsed(&nic["mac"])?, nic["ip"].as_str().and_then(parse_address)));
    items(&hardware["nics"]).iter().filter_map(sighting).collect()
}
