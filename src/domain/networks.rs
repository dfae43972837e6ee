//! Address ranges: those that a cluster uses, and how to find one that is free.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

/// The ranges to pick a subnet from, in order. Sites tend to number from the bottom of 10/8, so its top half comes
/// first. 172.17/16 is left out because Docker takes it.
const PRIVATE_IPV4: [&str; 5] = ["10.128.0.0/9", "10.0.0.0/9", "172.24.0.0/13", "172.20.0.0/14", "172.18.0.0/15"];
const PRIVATE_IPV6: [&str; 1] = ["fd62:7061::/32"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Networks {
    pub pods: BTreeSet<IpNet>,
    pub services: BTreeSet<IpNet>,
    /// The addresses of the cluster's nodes.
    pub addresses: BTreeSet<IpAddr>,
}

impl<'a> FromIterator<&'a Networks> for Networks {
    fn from_iter<All: IntoIterator<Item = &'a Networks>>(all: All) -> Self {
        all.into_iter().fold(Self::default(), |mut sum, Self { pods, services, addresses }| {
            sum.pods.extend(pods);
            sum.services.extend(services);
            sum.addresses.extend(addresses);
            sum
        })
    }
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// A generous guess at the network that a machine is on, since no source gives its mask.
pub fn surroundings(address: IpAddr) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { 16 } else { 48 }).trunc()
}

/// The first private range of this prefix length that overlaps none of `taken`.
pub fn free_range(is_ipv6: bool, prefix: u8, taken: &[IpNet]) -> Option<IpNet> {
    let private = if is_ipv6 { &PRIVATE_IPV6[..] } else { &PRIVATE_IPV4[..] };
    private.iter().filter_map(|range| range.parse().ok()).find_map(|range| free_within(range, prefix, taken))
}

/// Halves the range, so that a large one that is taken is passed over in one step.
fn free_within(range: IpNet, prefix: u8, taken: &[IpNet]) -> Option<IpNet> {
    let inside = Vec::from_iter(taken.iter().copied().filter(|&other| overlap(range, other)));
    if inside.is_empty() {
        range.subnets(prefix).ok()?.next()
    } else if range.prefix_len() >= prefix || inside.iter().any(|other| other.contains(&range)) {
        None
    } else {
        range.subnets(range.prefix_len() + 1).ok()?.find_map(|half| free_within(half, prefix, &inside))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(list: &str) -> Vec<IpNet> {
        list.split_whitespace().map(|range| range.parse().unwrap()).collect()
    }

    #[test]
    fn the_first_free_range_is_taken() {
        for (prefix, taken, expected) in [
            (18, "", "10.128.0.0/18"),
            (18, "10.128.0.0/18 10.128.100.0/24", "10.128.128.0/18"),
            (16, "10.128.200.0/24", "10.129.0.0/16"),
            (18, "10.0.0.0/8", "172.24.0.0/18"),
            (13, "10.0.0.0/8 172.24.0.0/24", ""),
            (18, "0.0.0.0/0", ""),
        ] {
            assert_eq!(free_range(false, prefix, &ranges(taken)), ranges(expected).pop(), "{taken}");
        }
        assert_eq!(free_range(true, 112, &ranges("fd62:7061::/48 10.0.0.0/8")), ranges("fd62:7061:1::/112").pop());
    }

    #[test]
    fn ranges_of_mixed_sizes_never_overlap() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(7), Vec::new());
        for _ in 0..200 {
            let picked = free_range(false, random.u8(15..=18), &taken).unwrap();
            assert!(!taken.iter().any(|&other| overlap(picked, other)), "{picked}");
            taken.push(picked);
        }
    }
}
