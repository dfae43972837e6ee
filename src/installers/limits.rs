//! Limits that several installers share, because they share kubeadm or an inventory.

use super::Subnets;
use crate::{
    domain::{ClusterSpec, Member, Topology},
    yaml::retyped,
};

/// What holds for every installer whose inventory has Kubespray's groups.
pub fn check_kubespray_layout(spec: &ClusterSpec) -> Result<(), String> {
    if !spec.settings.plugins.is_empty() {
        return Err(
            "spec.KUDPlugins: these are add-ons of the kud installer; remove them, or use installer: kud".into()
        );
    }
    match spec.nodes.iter().find(|node| node.name.as_str() == "etcd") {
        Some(_) => Err("a node named etcd would be mistaken for the inventory's group; choose another name".into()),
        None => Ok(()),
    }
}

/// Kubespray writes these nodes' names into kubeadm's configuration with no quotes.
pub fn retyped_names<'a>(nodes: impl Iterator<Item = &'a Member>) -> Vec<String> {
    let fault = |Member { name, .. }: &Member| {
        let read = retyped(name.as_str())?;
        Some(format!(
            "node {name}: Kubespray writes this name without quotes, so kubeadm reads {read} and not text; choose \
             another name, such as node-{name}"
        ))
    };
    nodes.filter_map(fault).collect()
}

pub fn mixed_families(topology: &Topology) -> Option<String> {
    let family = if topology.is_ipv6() { "IPv6" } else { "IPv4" };
    let node = topology.members.iter().find(|node| node.address.is_ipv6() != topology.is_ipv6())?;
    Some(format!(
        "node {}'s address {} is not {family} like the first master's; give every machine an address of one family, and \
         choose the family with spec.nodeSubnet",
        node.name, node.address
    ))
}

/// A cluster has one IP family, and each node takes a block of `node_prefix` from the pod subnet.
pub fn check_single_stack(topology: &Topology, subnets: Subnets, node_prefix: u8) -> Result<(), String> {
    let family = if topology.is_ipv6() { "IPv6" } else { "IPv4" };
    mixed_families(topology).map_or(Ok(()), Err)?;
    for (field, subnet) in [("PodSubnet", subnets.pods), ("serviceSubnet", subnets.services)] {
        if subnet.addr().is_ipv6() != topology.is_ipv6() {
            return Err(format!(
                "spec.{field}: {subnet} is not {family} like the nodes' addresses; choose such a range"
            ));
        }
    }
    check_sizes(topology, subnets, node_prefix)
}

/// What kubeadm asks of the subnets' sizes, whichever installer runs it.
pub fn check_sizes(topology: &Topology, subnets: Subnets, node_prefix: u8) -> Result<(), String> {
    let (services, bits) = (subnets.services, subnets.services.max_prefix_len());
    let (shortest, longest) = (bits - 20, bits - 4);
    if !(shortest..=longest).contains(&services.prefix_len()) {
        return Err(format!(
            "spec.serviceSubnet: kubeadm refuses the size of {services}; use from a /{shortest} to a /{longest}"
        ));
    }
    let (pods, nodes) = (subnets.pods, topology.members.len());
    // The controller manager refuses more than 2^16 blocks.
    match node_prefix.checked_sub(pods.prefix_len()) {
        Some(17..) => {
            Err(format!("spec.PodSubnet: {pods} is too large for Kubernetes; use a /{} or smaller", node_prefix - 16))
        }
        Some(bits) if 1 << bits >= nodes => Ok(()),
        _ => Err(format!(
            "spec.PodSubnet: {pods} is too small to give each of {nodes} nodes a /{node_prefix}; use a larger range"
        )),
    }
}
