//! What would make a run fail late, or leave a cluster that does not work.
//!
//! A fault refuses the work that would bring it into a cluster. One that an installed cluster has already is only a warning,
//! so that a new check stops no cluster that an earlier release installed.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{diff::Work, hold::Invalid, warnings::Warning};
use crate::{
    crd::InstallerKind,
    domain::{ClusterSettings, ClusterSpec, Endpoint, Topology, is_mistyped_address, is_usable, overlap},
    installers::{Subnets, installer},
    store::Record,
};

/// The ranges that no host routes.
const RESERVED: [(&str, &str); 8] = [
    ("0.0.0.0/8", "unspecified"),
    ("127.0.0.0/8", "loopback"),
    ("169.254.0.0/16", "link-local"),
    ("224.0.0.0/4", "multicast"),
    ("::/127", "loopback"),
    ("::ffff:0:0/96", "IPv4-mapped"),
    ("fe80::/10", "link-local"),
    ("ff00::/8", "multicast"),
];

/// Until `PodSubnet: auto` has been picked, the topology has a default in its place.
pub fn check(record: &Record, spec: &ClusterSpec, work: &Work, is_subnet_known: bool) -> Result<(), Invalid> {
    if work.first.is_none() {
        return Ok(());
    }
    let had = if record.cluster.installed { of(&record.cluster.topology, true) } else { Vec::new() };
    let new = of(&work.end, is_subnet_known).into_iter().find(|fault| !had.contains(fault));
    let node_subnet = spec.additions.addressing.subnet.filter(|_| is_subnet_known);
    new.or_else(|| node_subnet_fault(node_subnet?, &work.end)).map_or(Ok(()), |fault| Err(Invalid::Field(fault)))
}

/// A wider range may hold the cluster's own subnets, since it may be meant only to rule other addresses out.
fn node_subnet_fault(nodes: IpNet, topology: &Topology) -> Option<String> {
    let Subnets { pods, services } =
        installer(topology.settings.installer).subnets(&topology.settings, topology.is_ipv6());
    let subnets = [("PodSubnet", "pod", pods), ("serviceSubnet", "service", services)];
    let (field, what, subnet) = subnets.into_iter().find(|(.., subnet)| subnet.contains(&nodes))?;
    Some(format!(
        "spec.nodeSubnet: {nodes} lies inside the {what} subnet {subnet}; set spec.{field} to a range that your network does not use"
    ))
}

pub fn warnings(record: &Record, spec: &ClusterSpec, goal: Option<&Topology>) -> Vec<Warning> {
    let mut found = Vec::new();
    if record.cluster.installed {
        let Topology { settings, members } = record.cluster.topology.clone();
        found =
            of(&Topology { settings: ClusterSettings { vars: spec.settings.vars.clone(), ..settings }, members }, true);
    } else if goal.is_some_and(|goal| goal.is_ipv6() && goal.settings.installer == InstallerKind::Kud) {
        found.push("KUD needs each host to have an IPv4 address too; for IPv6 alone, use installer: kubeadm".into());
    }
    found.extend(goal.filter(|_| !record.cluster.installed).and_then(doubtful_endpoint));
    found.into_iter().map(Warning::Installer).collect()
}

/// These can work, with a load balancer in the right place, but are more often slips.
fn doubtful_endpoint(topology: &Topology) -> Option<String> {
    let host = &topology.settings.endpoint.as_ref()?.host;
    if host.parse().map_or(host.rsplit('.').next() == Some("localhost"), |address: IpAddr| address.is_loopback()) {
        let doubt =
            "is on loopback, so each node needs a load balancer of its own, and the kubeconfig works only there";
        return Some(format!("spec.controlPlaneEndpoint: {host} {doubt}"));
    }
    let address: IpAddr = host.parse().ok()?;
    let doubt = match topology.members.iter().find(|member| member.address == address && !member.roles.is_master()) {
        Some(worker) => {
            format!("is the address of the worker {}, so a load balancer must run there already", worker.name)
        }
        None if address.is_ipv6() != topology.is_ipv6() => {
            "is not of the nodes' IP family, so each node needs a route to it".into()
        }
        None => return None,
    };
    Some(format!("spec.controlPlaneEndpoint: {address} {doubt}"))
}

fn of(topology: &Topology, is_pod_subnet_known: bool) -> Vec<String> {
    let settings = &topology.settings;
    let Subnets { pods, services } = installer(settings.installer).subnets(settings, topology.is_ipv6());
    let mut subnets = vec![("serviceSubnet", "service", services)];
    subnets.extend(is_pod_subnet_known.then_some(("PodSubnet", "pod", pods)));

    let mut faults = installer(settings.installer).faults(topology);
    for &(field, _, subnet) in &subnets {
        let reserved = RESERVED.iter().find(|(range, _)| range.parse().is_ok_and(|range| overlap(range, subnet)));
        faults.extend(reserved.map(|(range, what)| {
            format!("spec.{field}: {subnet} overlaps the {what} range {range}; choose a private range")
        }));
    }
    let endpoint = settings.endpoint.as_ref().and_then(|endpoint| endpoint_fault(endpoint, &subnets));
    faults.extend(endpoint.map(|cause| format!("spec.controlPlaneEndpoint: {cause}")));
    faults
}

fn endpoint_fault(Endpoint { host, .. }: &Endpoint, subnets: &[(&str, &str, IpNet)]) -> Option<String> {
    let unreachable = || format!("no other machine can reach {host}; write your load balancer's address or DNS name");
    let Ok(address) = host.parse::<IpAddr>() else {
        let mistyped =
            || format!("{host} is no DNS name and no address; write four numbers up to 255, with no leading zero");
        return is_mistyped_address(host).then(mistyped);
    };
    let inside = subnets.iter().find(|(.., subnet)| subnet.contains(&address)).map(|(field, what, subnet)| {
        format!("{address} lies inside the {what} subnet {subnet}; set spec.{field} to a range that your network does not use")
    });
    inside.or_else(|| (!is_usable(address) && !address.is_loopback()).then(unreachable))
}
