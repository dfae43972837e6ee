//! Which packet filter rules and firewalld openings are ours.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::settings::Settings;

/// The chains of kube-proxy, the kubelet, the agent and the portmap plugin.
const OUR_CHAINS: [&str; 4] = ["KUBE-", "BPA-", "CNI-HOSTPORT-", "CNI-DN-"];

/// By number, since its name needs `/etc/protocols`.
const VRRP: &str = "112";

/// The output of `iptables-save` without our chains and the rules that lead to them.
pub fn without_our_rules(saved: &str) -> String {
    let is_ours = |line: &str| {
        // A comment is the only quoted text, and may hold any words.
        let words = Vec::from_iter(line.split('"').step_by(2).flat_map(str::split_whitespace));
        let named = words.windows(2).filter(|pair| matches!(pair[0], "-A" | "-j" | "-g")).map(|pair| pair[1]);
        named.chain(line.strip_prefix(':')).any(|chain| OUR_CHAINS.iter().any(|prefix| chain.starts_with(prefix)))
    };
    saved.split_inclusive('\n').filter(|line| !is_ours(line)).collect()
}

/// One of the agent's chains, which a built-in chain jumps to.
pub struct Chain {
    pub table: &'static str,
    pub parent: &'static str,
    pub name: String,
    /// Input for `iptables-restore --noflush`.
    pub rules: String,
}

pub fn pod_chains(pods: IpNet) -> [Chain; 2] {
    let chain = |table, parent, rules: [String; 2]| {
        let name = format!("BPA-{parent}");
        let rules = rules.map(|rule| format!("-A {name} {rule}\n")).concat();
        Chain { table, parent, rules: format!("*{table}\n:{name} - [0:0]\n{rules}COMMIT\n"), name }
    };
    let multicast = if pods.addr().is_ipv4() { "224.0.0.0/4" } else { "ff00::/8" };
    let masquerade = format!("-s {pods} ! -d {pods} -j MASQUERADE --random-fully");
    [
        // Docker, for one, makes the host drop what it would forward.
        chain("filter", "FORWARD", [format!("-s {pods} -j ACCEPT"), format!("-d {pods} -j ACCEPT")]),
        chain("nat", "POSTROUTING", [format!("-d {multicast} -j RETURN"), masquerade]),
    ]
}

/// Ports or sources in one firewalld zone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub zone: String,
    /// `port`, `protocol` or `source`, as firewall-cmd spells its options.
    pub kind: String,
    pub values: Vec<String>,
}

pub fn openings(settings @ Settings { node, vars, .. }: &Settings, uplink_zone: &str) -> Vec<Opening> {
    let vxlan = format!("{}/udp", vars.host_vxlan_port);
    let mut ports = vec!["10250/tcp", "10256/tcp", "30000-32767/tcp", "30000-32767/udp", &vxlan];
    if node.is_control_plane() {
        ports.extend(["6443/tcp", "2379-2380/tcp"]);
    }
    let mut openings = vec![
        Opening {
            zone: uplink_zone.into(),
            kind: "port".into(),
            values: ports.into_iter().map(String::from).collect(),
        },
        Opening { zone: "trusted".into(), kind: "source".into(), values: vec![node.pod_subnet.to_string()] },
    ];
    let vrrp = Opening { zone: uplink_zone.into(), kind: "protocol".into(), values: vec![VRRP.into()] };
    openings.extend(settings.virtual_ip().map(|_| vrrp));
    openings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wipe_keeps_every_rule_of_the_hosts_owner() {
        let theirs = [
            "*nat",
            ":DOCKER - [0:0]",
            ":CNI-ADMIN - [0:0]",
            "-A INPUT -m comment --comment \"before -j KUBE-FIREWALL\" -j ACCEPT",
            "-A MY-KUBE-RULES -j DROP",
            "COMMIT",
        ];
        let ours = [
            ":KUBE-SERVICES - [0:0]",
            "-A KUBE-SERVICES -j RETURN",
            "-A OUTPUT -m comment --comment \"kubernetes service portals\" -j KUBE-SERVICES",
            "-A CNI-HOSTPORT-DNAT -m comment --comment \"dnat name: \\\"bpa\\\"\" -j CNI-DN-1",
            "-A PREROUTING -g CNI-HOSTPORT-DNAT",
            "-A POSTROUTING -j BPA-POSTROUTING",
        ];
        let mixed: String = theirs.iter().zip(ours).map(|(theirs, ours)| format!("{theirs}\n{ours}\n")).collect();
        assert_eq!(without_our_rules(&mixed), theirs.join("\n") + "\n");
    }
}
