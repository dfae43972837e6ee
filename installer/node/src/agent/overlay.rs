//! What the pod network should be: a bridge on each node, and VXLAN between nodes.
//!
//! A node's end of the tunnel takes its addresses from the node's pod subnet, so the Node objects say everything that a
//! peer needs and the agent writes nothing to the cluster. Agents of every release must agree on all of this.

use std::net::IpAddr;

use ipnet::IpNet;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::model::objects::Peer;
use crate::model::{agent_config::PodNetwork, paths};

pub const TUNNEL: &str = "bpa-vxlan";
pub const BRIDGE: &str = "bpa0";
pub const VNI: u32 = 4242;

pub struct Overlay {
    pub network: PodNetwork,
    pub own: End,
    pub others: Vec<End>,
}

/// One node's end of the tunnel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct End {
    pub host: IpAddr,
    pub subnet: IpNet,
}

impl End {
    pub fn gateway(&self) -> IpAddr {
        self.subnet.network()
    }

    pub fn mac(&self) -> Vec<u8> {
        [&[2], &digest(&SHA256, self.subnet.to_string().as_bytes()).as_ref()[..5]].concat()
    }
}

impl Overlay {
    /// `None` until this node has a subnet.
    pub fn new(name: &str, address: IpAddr, network: PodNetwork, known: &[Peer]) -> Option<Self> {
        let subnet = |peer: &Peer| peer.pod_subnet.parse::<IpNet>().ok().filter(|net| network.pod_subnet.contains(net));
        let own = End { host: address, subnet: subnet(known.iter().find(|peer| peer.name == name)?)?.trunc() };
        let others = known
            .iter()
            .filter_map(|peer| Some(End { host: peer.address.parse().ok()?, subnet: subnet(peer)?.trunc() }));
        let others = others.filter(|end| end.host.is_ipv4() == address.is_ipv4() && end.subnet != own.subnet);
        Some(Self { network, own, others: others.collect() })
    }

    pub fn tunnel_overhead(&self) -> u32 {
        if self.own.host.is_ipv4() { 50 } else { 70 }
    }

    pub fn cni_config(&self, mtu: u32) -> Value {
        let bridge = json!({
            "type": "bridge", "bridge": BRIDGE, "mtu": mtu,
            "isDefaultGateway": true, "forceAddress": true, "hairpinMode": true,
            // Under /run, so that a reboot frees the addresses of the pods that it ended.
            "ipam": {"type": "host-local", "dataDir": paths::POD_ADDRESSES, "ranges": [[{"subnet": self.own.subnet}]]},
        });
        let host_ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
        json!({"cniVersion": "0.4.0", "name": "bpa", "plugins": [bridge, host_ports]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nodes_with_a_sound_address_and_subnet_get_a_tunnel() {
        let known = [
            ("a", "192.0.2.1", "10.244.0.0/24"),
            ("b", "192.0.2.2", "10.244.1.0/24"),
            ("no-subnet", "192.0.2.3", ""),
            ("outside", "192.0.2.4", "10.9.0.0/24"),
            ("wider", "192.0.2.4", "10.244.0.0/14"),
            ("other-family", "2001:db8::5", "10.244.5.0/24"),
            ("text", "192.0.2.6\nlink delete eth0", "10.244.6.0/24"),
        ]
        .map(|(name, address, subnet)| Peer {
            name: name.into(),
            address: address.into(),
            pod_subnet: subnet.into(),
            control_plane: false,
        });
        let subnet = |text: &str| text.parse().unwrap();
        let network =
            PodNetwork { pod_subnet: subnet("10.244.0.0/16"), service_subnet: subnet("10.96.0.0/12"), port: 4789 };
        let of = |name| Overlay::new(name, [192, 0, 2, 1].into(), network, &known);
        assert_eq!(of("a").unwrap().others, [End { host: [192, 0, 2, 2].into(), subnet: subnet("10.244.1.0/24") }]);
        assert!(of("no-subnet").is_none() && of("unknown").is_none());
    }

    #[test]
    fn a_tunnels_mac_is_the_one_that_the_first_releases_agents_expect() {
        for (subnet, mac) in [("10.244.1.0/24", "024fadf023dc"), ("fd00:10:244:1::/64", "0230036b48aa")] {
            assert_eq!(hex::encode(End { host: [0; 4].into(), subnet: subnet.parse().unwrap() }.mac()), mac);
        }
    }
}
