//! KUD, ONAP's installer, driven as the Go operator drove it.

use ipnet::IpNet;
use serde_json::json;

use super::{
    Installer, InstallerSettings, Invocation, Privilege, Subnets,
    inventory::{Inventory, ssh_address, variables},
    limits::{check_sizes, mixed_families, retyped_names},
};
use crate::{
    domain::{ClusterSettings, ClusterSpec, Member, SshTarget, Topology, WantedNode},
    ops::{Capability, Change, Need, Operation},
};

/// Those of the released image. Other builds have others, so an unknown one is only a warning.
const KNOWN_PLUGINS: [&str; 14] = [
    "cmk",
    "emco",
    "istio",
    "kata",
    "kata-webhook",
    "multus",
    "nfd",
    "onap4k8s",
    "optane",
    "ovn",
    "ovn4nfv",
    "qat",
    "sriov",
    "virtlet",
];

/// Their playbooks fail on a cluster that has them, at a bare `helm install` or `kubectl create`.
const ONCE_ONLY_PLUGINS: [&str; 3] = ["cmk", "emco", "onap4k8s"];

/// The tag that KUD's README gives to a local build. It is the default because the Go operator ran it.
pub const IMAGE: &str = "github.com/onap/multicloud-k8s:latest";
pub const HOW_TO_BUILD: &str =
    "build kud/build/Dockerfile of github.com/onap/multicloud-k8s, push it, and set --kud-image";

pub struct Kud;

/// KUD's Kubespray stops on an even number of etcd hosts.
fn etcd_size(masters: usize) -> usize {
    masters.saturating_sub(1) | 1
}

/// To Ansible, a name that is both a host's and a group's means the host. That is harmless only for a group of one.
fn check_names(spec: &ClusterSpec) -> Result<(), String> {
    for node in &spec.nodes {
        let is_member: fn(&&WantedNode) -> bool = match node.name.as_str() {
            "kube-master" | "etcd" | "ovn-central" => |other| other.roles.is_master(),
            "kube-node" | "ovn-controller" | "virtlet" => |other| other.roles.is_worker(),
            "k8s-cluster" => |_| true,
            _ => continue,
        };
        if !spec.nodes.iter().filter(is_member).eq([node]) {
            let name = &node.name;
            return Err(format!(
                "a node named {name} would be mistaken for the inventory's group; choose another name"
            ));
        }
    }
    Ok(())
}

impl Installer for Kud {
    fn capabilities(&self) -> &'static [Capability] {
        &[Capability::Install, Capability::Add, Capability::Packages]
    }

    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String> {
        if spec.settings.version.is_some() {
            return Err(
                "spec.kubernetesVersion: the KUD image fixes the version; remove it, or use installer: kubeadm".into(),
            );
        }
        if spec.settings.endpoint.is_some() {
            return Err(
                "spec.controlPlaneEndpoint: kud has no such setting; remove it, or use installer: kubeadm".into()
            );
        }
        check_names(spec)?;
        let unknown = spec.settings.plugins.iter().filter(|plugin| !KNOWN_PLUGINS.contains(&plugin.as_str()));
        let mut warnings: Vec<String> = unknown
            .map(|plugin| format!("released KUD has no plugin {plugin}; the Job fails unless your image has it"))
            .collect();
        let masters = spec.master_count();
        if etcd_size(masters) != masters {
            warnings.push(format!(
                "etcd needs an odd number of members, so it runs on the first {} of the {masters} masters",
                etcd_size(masters)
            ));
        }
        let has = |name: &str| spec.settings.plugins.iter().any(|plugin| plugin == name);
        if has("onap4k8s") && masters > 1 {
            warnings.push("KUD installs onap4k8s from every master, so expect it to fail on all but one".into());
        }
        Ok(warnings)
    }

    fn faults(&self, topology: &Topology) -> Vec<String> {
        let Subnets { pods, services } = self.subnets(&topology.settings, false);
        let subnets = [("PodSubnet", pods), ("serviceSubnet", services)].into_iter();
        let ipv6 = subnets.filter(|(_, subnet)| subnet.addr().is_ipv6() && !topology.is_ipv6());
        let ipv6 = ipv6.map(|(field, subnet)| {
            format!("spec.{field}: {subnet} is not IPv4 like the nodes' addresses; choose such a range")
        });
        retyped_names(topology.members.iter()).into_iter().chain(mixed_families(topology)).chain(ipv6).collect()
    }

    fn image_warning(&self, operator: &InstallerSettings) -> Option<String> {
        (operator.kud_image == IMAGE).then(|| {
            format!(
                "kud's default image, {IMAGE}, is a local build tag that no registry serves. Unless the Nodes have it, \
                 {HOW_TO_BUILD}. For a new cluster, prefer installer: kubeadm"
            )
        })
    }

    /// Every run is the whole playbook on every host.
    fn applies_vars(&self, _: Change) -> bool {
        true
    }

    fn subnets(&self, settings: &ClusterSettings, _is_ipv6: bool) -> Subnets {
        Subnets::or(settings, "10.244.64.0/18", "10.244.0.0/18")
    }

    fn check_network(&self, topology: &Topology) -> Result<(), String> {
        let subnets = self.subnets(&topology.settings, false);
        let chosen =
            topology.settings.vars.get("kube_network_node_prefix").and_then(|prefix| prefix.as_u64()?.try_into().ok());
        match subnets.pods {
            IpNet::V4(_) => check_sizes(topology, subnets, chosen.filter(|&prefix| prefix <= 32).unwrap_or(24)),
            IpNet::V6(_) => Ok(()),
        }
    }

    fn need(&self, _: &Operation, _: &Member, _: &Topology) -> Need {
        Need::Required
    }

    fn inventory(&self, topology: &Topology, targets: &[SshTarget]) -> Inventory {
        let settings = &topology.settings;
        let names_user = settings.virtlet_only || settings.ssh.user != "root";
        // KUD's own group_vars beat `[all:vars]`, and only a host variable beats them.
        let host = |member: &Member| {
            let mut all = variables([
                ("ansible_ssh_host", json!(ssh_address(member, targets))),
                ("ansible_ssh_port", json!(settings.ssh.port)),
                ("ansible_ssh_user", json!(names_user.then_some(&settings.ssh.user))),
                ("kube_pods_subnet", json!(settings.pod_subnet)),
                ("kube_service_addresses", json!(settings.service_subnet)),
            ]);
            all.extend(settings.vars.clone());
            all
        };
        let mut inventory = Inventory::default()
            .hosts(&topology.members, host)
            .group("kube-master", topology.masters())
            .group("kube-node", topology.workers())
            .group("etcd", topology.masters().take(etcd_size(topology.masters().count())));
        if !settings.virtlet_only {
            inventory = inventory
                .group("ovn-central", topology.masters())
                .group("ovn-controller", topology.workers())
                .group("virtlet", topology.workers());
        }
        inventory.children("k8s-cluster", &["kube-node", "kube-master"])
    }

    fn script(&self) -> &'static str {
        concat!(
            "cat >\"$work/kud.awk\" <<'AWK'\n",
            include_str!("../../templates/job/kud.awk"),
            "AWK\n",
            include_str!("../../templates/job/kud.sh")
        )
    }

    fn invocation(&self, operation: &Operation, topology: &Topology, _: &InstallerSettings) -> Invocation {
        let settings = &topology.settings;
        let mut arguments = vec!["--cluster".into(), settings.name.clone()];
        if let Some(subnet) = settings.pod_subnet {
            arguments.extend(["--network".into(), subnet.to_string()]);
        }
        // The others run again, as some of them set up each node.
        let is_install = operation.change() == Some(Change::Install);
        let is_due = |plugin: &&String| is_install || !ONCE_ONLY_PLUGINS.contains(&plugin.as_str());
        let plugins = Vec::from_iter(settings.plugins.iter().filter(is_due).cloned());
        if !plugins.is_empty() {
            arguments.push("--plugins".into());
            arguments.extend(plugins);
        }
        Invocation::Arguments(arguments)
    }

    fn privilege(&self) -> Privilege {
        Privilege::Host
    }

    fn slowness(&self) -> u32 {
        3
    }
}
