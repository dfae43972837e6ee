//! Reads other projects' objects, such as BareMetalHosts, as the few facts that we use. Pure: no client, file or clock.

pub mod baremetalhost;
pub mod kubevirt;
pub mod leases;
pub mod networks;
pub mod sources;
pub mod virtlet;

use std::net::IpAddr;

use serde_json::Value;

use crate::{crd::items, domain::parse_address};

/// The IP addresses in a JSON array of strings.
pub fn addresses(value: &Value) -> Vec<IpAddr> {
    items(value).iter().filter_map(Value::as_str).filter_map(parse_address).collect()
}
