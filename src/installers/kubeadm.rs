//! Our own playbooks around kubeadm, in `installer/`.

use serde_json::json;

use super::{
    Installer, InstallerSettings, Need, Privilege, Subnets,
    inventory::{self, Inventory, variables},
};
use crate::domain::{ClusterSettings, ClusterSpec, Member, SshTarget, Step, Topology, Version};

const DEFAULT_VERSION: Version = Version::new(1, 34, 3);
/// The oldest release that the playbooks are tested with.
const OLDEST_VERSION: Version = Version::new(1, 33, 0);

pub struct Kubeadm;

/// What holds for every installer that takes the modern inventory.
pub(super) fn check_modern(spec: &ClusterSpec) -> Result<(), String> {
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

/// A cluster has one IP family, and each node takes a block of `node_prefix` from the pod subnet.
pub(super) fn check_single_stack(layout: &Topology, subnets: Subnets, node_prefix: u8) -> Result<(), String> {
    let family = if layout.is_ipv6() { "IPv6" } else { "IPv4" };
    if let Some(node) = layout.members.iter().find(|node| node.address.is_ipv6() != layout.is_ipv6()) {
        return Err(format!(
            "node {}'s address {} is not {family} like the first master's; give every machine an address of one family",
            node.name, node.address
        ));
    }
    for (field, subnet) in [("PodSubnet", subnets.pods), ("serviceSubnet", subnets.services)] {
        if subnet.addr().is_ipv6() != layout.is_ipv6() {
            return Err(format!(
                "spec.{field}: {subnet} is not {family} like the nodes' addresses; choose such a range"
            ));
        }
    }
    check_sizes(layout, subnets, node_prefix)
}

/// What kubeadm asks of the subnets' sizes, whichever installer runs it.
pub(super) fn check_sizes(layout: &Topology, subnets: Subnets, node_prefix: u8) -> Result<(), String> {
    let (services, bits) = (subnets.services, subnets.services.max_prefix_len());
    let (shortest, longest) = (bits - 20, bits - 4);
    if !(shortest..=longest).contains(&services.prefix_len()) {
        return Err(format!(
            "spec.serviceSubnet: kubeadm refuses the size of {services}; use from a /{shortest} to a /{longest}"
        ));
    }
    let (pods, nodes) = (subnets.pods, layout.members.len());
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

impl Installer for Kubeadm {
    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String> {
        check_modern(spec)?;
        if let Some(version) = spec.settings.version.filter(|version| *version < OLDEST_VERSION || version.major != 1) {
            return Err(format!(
                "spec.kubernetesVersion: kubeadm installs 1.x from {OLDEST_VERSION} on, not {version}; choose such a release"
            ));
        }
        let masters = spec.master_count();
        let warning = format!(
            "{masters} etcd members survive no more failures than {}; use an odd number of masters",
            masters - 1
        );
        Ok(Vec::from_iter((masters.is_multiple_of(2)).then_some(warning)))
    }

    fn can_use_cloud_provider(&self) -> bool {
        true
    }

    fn fill_defaults(&self, settings: &mut ClusterSettings, is_ipv6: bool) {
        self.subnets(settings, is_ipv6).write_to(settings);
        settings.version.get_or_insert(DEFAULT_VERSION);
    }

    fn subnets(&self, settings: &ClusterSettings, is_ipv6: bool) -> Subnets {
        match is_ipv6 {
            false => Subnets::or(settings, "10.244.0.0/16", "10.96.0.0/12"),
            true => Subnets::or(settings, "fd00:10:244::/56", "fd00:10:96::/112"),
        }
    }

    fn check_network(&self, layout: &Topology) -> Result<(), String> {
        let node_prefix = if layout.is_ipv6() { 64 } else { 24 };
        check_single_stack(layout, self.subnets(&layout.settings, layout.is_ipv6()), node_prefix)
    }

    fn need(&self, step: &Step, member: &Member, _: &Topology) -> Need {
        match step {
            Step::Install | Step::Upgrade { .. } | Step::Reset => Need::Required,
            Step::Add { nodes } if nodes.contains(&member.name) => Need::Required,
            Step::Remove { node, ungraceful: true } if *node == member.name => Need::Untouched,
            Step::Remove { node, .. } if *node == member.name => Need::Required,
            Step::Software { packages, .. } if packages.contains_key(&member.name) => Need::Optional,
            Step::Software { .. } => Need::Untouched,
            // Any live control plane will do. Workers learn of the change from the API server.
            _ if member.roles.is_master() && member.has_joined() => Need::Optional,
            _ => Need::Untouched,
        }
    }

    fn inventory(&self, layout: &Topology, contacts: &[SshTarget]) -> Inventory {
        let settings = &layout.settings;
        let cluster = variables([
            ("bpa_cluster", json!(settings.name)),
            ("kube_version", json!(settings.version)),
            ("kube_pods_subnet", json!(settings.pod_subnet)),
            ("kube_service_addresses", json!(settings.service_subnet)),
            ("bpa_control_plane_endpoint", json!(settings.endpoint.as_ref().map(ToString::to_string))),
            ("bpa_cloud_provider", json!(settings.cloud_provider.map(|_| "external"))),
        ]);
        let instance = |member: &Member| {
            let vm = member.vm.as_ref().filter(|_| settings.cloud_provider.is_some());
            variables([("bpa_instance_id", json!(vm.map(|vm| &vm.name)))])
        };
        inventory::kubespray_layout(layout, contacts, cluster, instance)
    }

    fn script(&self) -> &'static str {
        include_str!("../../templates/job/kubeadm.sh")
    }

    fn arguments(&self, step: &Step, layout: &Topology, _: &InstallerSettings) -> Vec<String> {
        let mut variables = match step {
            Step::Install | Step::Upgrade { .. } | Step::Reset => json!({}),
            Step::Add { nodes } | Step::Roles { nodes } => json!({"bpa_nodes": nodes}),
            Step::Remove { node, ungraceful } => json!({"bpa_nodes": [node], "bpa_ungraceful": ungraceful}),
            Step::Software { packages, .. } => json!({"bpa_packages": packages}),
        };
        if let Some(id) = &layout.settings.id {
            variables["bpa_cluster_id"] = json!(id);
        }
        vec![step.name().into(), variables.to_string()]
    }

    fn privilege(&self) -> Privilege {
        Privilege::NonRoot
    }
}
