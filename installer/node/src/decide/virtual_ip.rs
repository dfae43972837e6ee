//! Whether the masters may take a virtual IP, and when one of them stands for it.

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;

use crate::model::{objects::Peer, virtual_ip::Finding};

/// A master that the holder does not know of yet would hear nothing from it, and take the address too.
const INTRODUCTION: Duration = Duration::from_secs(5);
const MISSES_ALLOWED: u32 = 1;

/// `networks` are those that the master reaches without a router, over the interface of its own address.
pub fn check_network(address: IpAddr, own: IpAddr, networks: &[IpNet]) -> Result<(), String> {
    let own_networks = networks.iter().filter(|network| network.contains(&own) && network.prefix_len() > 0);
    match own_networks.max_by_key(|network| (network.contains(&address), network.prefix_len())) {
        Some(network) if !network.contains(&address) => {
            Err(format!("spec.virtualIP {address} lies outside its network {network}; choose a free address there"))
        }
        Some(network) if address == network.network() || address.is_ipv4() && address == network.broadcast() => {
            Err(format!("spec.virtualIP {address} is no host's address in its network {network}; choose another"))
        }
        Some(_) => Ok(()),
        None => Err(format!("its address {own} is on no network that it could share spec.virtualIP with")),
    }
}

/// `all` are the findings of every master. An answer may be their own, from a run that was cut short.
pub fn obstacle<'a>(finding: &Finding, mut all: impl Iterator<Item = &'a Finding>) -> Option<String> {
    match finding {
        Finding::Unfit(why) => Some(why.clone()),
        Finding::Answers(address) if !all.any(|other| *other == Finding::Shared) => {
            Some(format!("another machine already answers at spec.virtualIP {address}; choose a free address"))
        }
        Finding::Answers(_) | Finding::Shared => None,
    }
}

#[derive(Debug, PartialEq)]
pub struct Masters {
    pub own: IpAddr,
    pub others: Vec<IpAddr>,
}

impl Masters {
    /// `None` unless the cluster counts this node among them.
    pub fn among(nodes: &[Peer], name: &str) -> Option<Self> {
        let masters = nodes.iter().filter(|node| node.control_plane);
        let own: IpAddr = masters.clone().find(|node| node.name == name)?.address.parse().ok()?;
        let others = masters.flat_map(|node| node.address.parse::<IpAddr>());
        Some(Self { own, others: others.filter(|other| *other != own && other.is_ipv4() == own.is_ipv4()).collect() })
    }
}

/// `misses` are the probes of its API server that have failed in a row, or `None` if none has succeeded yet.
pub fn may_hold(known_for: Duration, misses: Option<u32>) -> bool {
    known_for >= INTRODUCTION && misses.is_some_and(|misses| misses <= MISSES_ALLOWED)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn only_a_hosts_address_in_the_masters_own_network_will_do() {
        let networks = ["0.0.0.0/0", "192.0.2.0/25", "10.96.0.0/11", "fd00::/64"].map(|it| it.parse().unwrap());
        let check = |address, own| check_network(ip(address), ip(own), &networks);
        assert_eq!((check("192.0.2.5", "192.0.2.10"), check("fd00::5", "fd00::10")), (Ok(()), Ok(())));
        for (address, own, words) in [
            ("192.0.2.200", "192.0.2.10", "outside its network 192.0.2.0/25"),
            ("10.96.0.5", "192.0.2.10", "outside its network 192.0.2.0/25"),
            ("192.0.2.127", "192.0.2.10", "no host's address"),
            ("192.0.2.0", "192.0.2.10", "no host's address"),
            ("198.51.100.2", "198.51.100.1", "on no network"),
        ] {
            assert!(check(address, own).unwrap_err().contains(words), "{address}");
        }
    }

    #[test]
    fn an_answer_is_an_obstacle_unless_one_of_the_masters_has_a_share() {
        let (answers, unfit) = (Finding::Answers(ip("192.0.2.5")), Finding::Unfit("no keepalived".into()));
        assert!(obstacle(&answers, [&answers].into_iter()).unwrap().contains("already answers"));
        assert_eq!(obstacle(&answers, [&answers, &Finding::Shared].into_iter()), None);
        assert_eq!(obstacle(&unfit, [&Finding::Shared].into_iter()).unwrap(), "no keepalived");
    }

    #[test]
    fn the_peers_are_the_other_masters_that_have_an_address() {
        let node = |name: &str, address: &str| Peer {
            name: name.into(),
            address: address.into(),
            pod_subnet: String::new(),
            control_plane: name.starts_with('m'),
        };
        let nodes = [node("m1", "192.0.2.1"), node("m2", "192.0.2.2"), node("m3", "1\n}"), node("w1", "192.0.2.4")];
        assert_eq!(Masters::among(&nodes, "m1"), Some(Masters { own: ip("192.0.2.1"), others: vec![ip("192.0.2.2")] }));
        assert_eq!(["m3", "w1", "gone"].map(|name| Masters::among(&nodes, name)), [None, None, None]);
    }

    #[test]
    fn a_master_stands_once_it_is_known_and_ready_and_outlasts_one_miss() {
        assert!(may_hold(INTRODUCTION, Some(0)) && may_hold(INTRODUCTION, Some(1)));
        assert!(
            !may_hold(INTRODUCTION, Some(2)) && !may_hold(INTRODUCTION, None) && !may_hold(Duration::ZERO, Some(0))
        );
    }
}
