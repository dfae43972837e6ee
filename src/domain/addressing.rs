//! What a spec says of its machines' addresses: `nodeSubnet`, and each node's `address`.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use ipnet::IpNet;
use serde::Serialize;
use serde_json::Value;

use super::{Mac, is_usable, spec::subnet};
use crate::crd::items;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Addressing {
    pub subnet: Option<IpNet>,
    pub written: BTreeMap<Mac, IpAddr>,
    /// Whether the spec's subnets or addresses ask for an IPv6 cluster.
    #[serde(skip)]
    pub wants_ipv6: bool,
}

impl Addressing {
    /// Reads nothing else of the spec strictly, so that a slip in another field moves no node to another address.
    pub fn parse(spec: &Value) -> Result<Self, String> {
        let subnet = text(&spec["nodeSubnet"]).map(node_subnet).transpose();
        let subnet = subnet.map_err(|cause| format!("spec.nodeSubnet: {cause}"))?;
        let (mut written, mut macs, mut owners) = (BTreeMap::new(), HashMap::new(), HashMap::new());
        for list in ["masters", "workers"] {
            for (position, entry) in items(&spec[list]).iter().enumerate() {
                for (name, node) in entry.as_object().into_iter().flatten() {
                    // A master that is listed as a worker too need not repeat its MAC.
                    macs.extend(text(&node["mac-address"]).and_then(|mac| Some((name, mac.parse::<Mac>().ok()?))));
                    let Some((address, &mac)) = text(&node["address"]).zip(macs.get(name)) else { continue };
                    let fault = |cause| format!("spec.{list}[{position}].{name}.address: {cause}");
                    let address = node_address(address, subnet).map_err(fault)?;
                    if let Some(other) = owners.insert(address, name).filter(|other| *other != name) {
                        return Err(fault(format!("{other} has {address} too; correct one")));
                    }
                    if let Some(other) = written.insert(mac, address).filter(|other| *other != address) {
                        return Err(fault(format!("the same machine is given {other} above; keep one")));
                    }
                }
            }
        }
        // KUD's nodes keep to IPv4 whatever their pods use.
        let is_single_stack = text(&spec["installer"]).is_some_and(|installer| installer != "kud");
        let ranges = ["PodSubnet", "serviceSubnet"].into_iter().filter(|_| is_single_stack);
        let ranges = ranges.filter_map(|field| text(&spec[field])?.parse::<IpNet>().ok());
        let mut named = subnet.into_iter().chain(ranges).map(|range| range.addr()).chain(written.values().copied());
        let wants_ipv6 = named.next().is_some_and(|address| address.is_ipv6());
        Ok(Self { subnet, written, wants_ipv6 })
    }

    pub fn is_unset(&self) -> bool {
        self.subnet.is_none() && self.written.is_empty()
    }

    pub fn admits(&self, address: IpAddr) -> bool {
        self.subnet.is_none_or(|subnet| subnet.contains(&address))
    }
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

fn node_subnet(text: &str) -> Result<IpNet, String> {
    let network = subnet(text)?;
    if network.prefix_len() == 0 || is_usable(network.network()) || is_usable(network.broadcast()) {
        Ok(network)
    } else {
        Err(format!("no other machine can reach an address in {network}; write the network that the nodes share"))
    }
}

fn node_address(text: &str, subnet: Option<IpNet>) -> Result<IpAddr, String> {
    let address = text.parse::<IpAddr>().map_err(|_| match text.parse::<IpNet>() {
        Ok(network) => format!("{text} has a prefix length; write {}", network.addr()),
        Err(_) => format!("{text:?} is not an IP address; write one such as 192.0.2.10, with no leading zero"),
    })?;
    let is_edge = |network: &IpNet| {
        address.is_ipv4() && network.prefix_len() < 31 && [network.network(), network.broadcast()].contains(&address)
    };
    match subnet.filter(is_edge) {
        Some(network) => Err(format!("{address} is an end of spec.nodeSubnet {network}; write the machine's own")),
        None if !is_usable(address) => Err(format!("no other machine can reach {address}; write the machine's own")),
        None => Ok(address),
    }
}
