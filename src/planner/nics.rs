//! Which of a BareMetalHost's NICs a pool knows it by. The node gets that NIC's address.

use std::{cmp::Reverse, net::IpAddr};

use super::{context::Context, hold::Flaw, warnings::Warning};
use crate::{
    domain::{Key, Mac, Outcome, PoolMachine, Source},
    text::list,
};

/// Fields are compared from the top, and the least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Nic {
    has_no_address: bool,
    is_outside_subnet: bool,
    is_other_family: bool,
    peers: Reverse<usize>,
    /// The source that knows a NIC now is the one that can tell its address after an imaging.
    source: Option<Source>,
    /// A host that is on several networks commonly boots from one that has no router.
    is_on_boot_network: bool,
    is_not_boot_nic: bool,
    address: Option<IpAddr>,
    mac: Mac,
}

/// The best comes first. A host with no system has no address yet, so each NIC stands for what its evidence says.
fn ranked(cx: &Context, host: &Key) -> Vec<Nic> {
    let (locator, boot_mac) = (&cx.locator, cx.index.host(host).and_then(|host| host.boot_mac));
    let wished =
        |address: IpAddr| (!locator.addressing.admits(address), address.is_ipv6() != locator.addressing.wants_ipv6);
    let sighting = |mac: Mac| {
        let resolution = cx.resolution(mac);
        let usable = resolution.evidence.iter().filter(|piece| piece.is_candidate());
        let usable = usable.filter_map(|piece| Some((piece.sighting.address?, piece.origin.kind.source())));
        usable.min_by_key(|&(address, _)| wished(address))
    };
    let boot_network = boot_mac.and_then(sighting).map(|(address, _)| locator.network_of(address));
    let nic = |mac: Mac| {
        let (address, source) = sighting(mac).unzip();
        let (is_outside_subnet, is_other_family) = address.map(wished).unwrap_or_default();
        Nic {
            has_no_address: address.is_none(),
            is_outside_subnet,
            is_other_family,
            peers: Reverse(address.map_or(0, |address| locator.peers_beside(address))),
            source,
            is_on_boot_network: address.zip(boot_network).is_some_and(|(address, network)| network.contains(&address)),
            is_not_boot_nic: boot_mac != Some(mac),
            address,
            mac,
        }
    };
    let macs = cx.index.macs_of(host).into_iter();
    let mut nics =
        Vec::from_iter(macs.filter(|&mac| !matches!(cx.resolution(mac).outcome, Outcome::Conflict(_))).map(nic));
    nics.sort();
    nics
}

pub fn choose(cx: &Context, host: &Key, writes_image: bool) -> Result<Mac, Flaw> {
    let nics = ranked(cx, host);
    let best = nics.first().ok_or(Flaw::Unresolved)?;
    // A new system may get another address than inspection saw, but only with one NIC is it known which MAC will.
    if best.is_outside_subnet && !(writes_image && nics.len() == 1) {
        return Err(Flaw::OutsideNodeSubnet);
    }
    (writes_image || cx.resolution(best.mac).address().is_some()).then_some(best.mac).ok_or(Flaw::Unresolved)
}

/// The NIC that a machine which has not joined is to change to, because `nodeSubnet` rules out the one that it was taken by.
pub fn corrected(cx: &Context, machine: &PoolMachine) -> Option<Mac> {
    let nics = ranked(cx, cx.locator.addressing.subnet.and(machine.place.host())?);
    let is_inside = |nic: &&Nic| !nic.has_no_address && !nic.is_outside_subnet;
    let is_right = nics.iter().filter(is_inside).any(|nic| nic.mac == machine.mac);
    nics.first().filter(|nic| is_inside(nic) && !is_right).map(|nic| nic.mac)
}

/// Names the addresses that a machine's other NICs would have given it.
pub fn warning(cx: &Context, machine: &PoolMachine) -> Option<Warning> {
    let host = machine.place.host()?;
    let nics = ranked(cx, host);
    let own = nics.iter().find(|nic| nic.mac == machine.mac)?;
    let is_rival =
        |nic: &&Nic| nic.mac != own.mac && !nic.is_outside_subnet && nic.is_other_family == own.is_other_family;
    let others = list(nics.iter().filter(is_rival).filter_map(|nic| nic.address), ", ");
    let (node, host, mac, address) = (machine.node.clone(), host.clone(), own.mac, own.address?);
    (!others.is_empty()).then_some(Warning::SeveralNics { node, host, mac, address, others })
}
