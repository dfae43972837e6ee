//! Refuses a virtual IP that is known to be another's. Only the masters know their network, so preflight does the rest.

use std::net::IpAddr;

use super::{
    context::Context,
    hold::{Hold, Invalid},
    warnings::Warning,
};
use crate::{
    domain::{Kubeconfig, Mac, Origin, Topology, virtual_ip_of},
    installers::installer,
    store::Record,
};

/// An address that the cluster has already stays, whoever else has been given it since. That is only a warning.
pub fn check(cx: &Context, record: &Record, goal: &Topology) -> Result<Option<Warning>, Hold> {
    let Some(address) = virtual_ip_of(&goal.settings.vars) else { return Ok(None) };
    check_layout(address, goal).map_err(|fault| Invalid::Field(format!("spec.virtualIP: {address} {fault}")))?;
    let is_applied = record.cluster.installed && virtual_ip_of(&record.cluster.topology.settings.vars) == Some(address);
    if is_applied && is_left_behind(cx, goal, address) {
        return Ok(Some(Warning::VirtualIpLeftBehind(address)));
    }
    if let Some(subnet) = cx.locator.addressing.subnet.filter(|subnet| !is_applied && !subnet.contains(&address)) {
        let fault =
            format!("spec.virtualIP: {address} is outside spec.nodeSubnet {subnet}; choose a free address there");
        return Err(Invalid::Field(fault).into());
    }
    match other_user(cx, goal, address) {
        Some(user) if is_applied => Ok(Some(Warning::VirtualIpTaken { address, user })),
        Some(user) => Err(Hold::VirtualIpTaken { address, user }),
        None => Ok(None),
    }
}

/// A master that has moved to another network publishes a kubeconfig with its own address.
fn is_left_behind(cx: &Context, goal: &Topology, address: IpAddr) -> bool {
    let server = cx.kubeconfig.iter().flatten().next().and_then(Kubeconfig::socket_address);
    server.is_some_and(|server| server.ip() != address)
        && goal.masters().all(|master| !cx.locator.network_of(master.address).contains(&address))
}

fn check_layout(address: IpAddr, Topology { settings, members }: &Topology) -> Result<(), String> {
    let subnets = installer(settings.installer).subnets(settings, address.is_ipv6());
    let mut known = members.iter().filter(|member| !member.is_placeholder());
    if let Some(subnet) = [subnets.pods, subnets.services].iter().find(|subnet| subnet.contains(&address)) {
        return Err(format!(
            "lies inside the cluster's own subnet {subnet}; choose a free address beside the masters'"
        ));
    }
    match known.find(|member| member.address == address || member.address.is_ipv4() != address.is_ipv4()) {
        Some(node) if node.address == address => Err(format!("is the address of {}; choose a free one", node.name)),
        Some(node) => {
            Err(format!("is not of the family of {}'s address {}; choose one that is", node.name, node.address))
        }
        None => Ok(()),
    }
}

/// In words.
fn other_user(cx: &Context, goal: &Topology, address: IpAddr) -> Option<String> {
    let mut owners = cx.claims.with_virtual_ip(address).chain(cx.claims.at(address).map(|(owner, _)| owner));
    if let Some(owner) = owners.find(|owner| cx.site().is_neighbour(owner)) {
        return Some(format!("Provisioning {owner} has it"));
    }
    // A master that is a VM reports the address while it holds it.
    let is_own = |origin: &Origin, mac: Mac| origin.kind.source().is_vm() && goal.masters().any(|it| it.mac == mac);
    let is_believed = |origin: &Origin, mac: Mac| {
        let evidence = &cx.resolution(mac).evidence;
        evidence.iter().any(|it| it.origin == *origin && it.sighting.address == Some(address) && it.is_candidate())
    };
    let mut seen = cx.index.observations_at(address).map(|(origin, observation)| (origin, observation.mac));
    let (origin, mac) =
        seen.find(|&(origin, mac)| !is_own(origin, mac) && cx.site().has(mac, origin) && is_believed(origin, mac))?;
    Some(format!("{origin} gives it to {mac}"))
}
