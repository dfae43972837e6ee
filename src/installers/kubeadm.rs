//! Our own playbooks around kubeadm, in `installer/`.

mod schema;
mod vars;

use std::ops::Range;

use serde_json::json;

use super::{
    Installer, InstallerSettings, Invocation, Privilege, Subnets,
    inventory::{self, Inventory, variables},
    limits::{check_kubespray_layout, check_single_stack},
};
use crate::{
    domain::{ClusterSettings, ClusterSpec, Member, SshTarget, Topology, Version},
    ops::{Capability, Need, Operation},
};

/// The newest release that the playbooks have been run with.
const DEFAULT_VERSION: Version = Version::new(1, 34, 3);
/// The oldest release that the playbooks are tested with.
const OLDEST_VERSION: Version = Version::new(1, 33, 0);
/// On a worker, `kubeadm upgrade node` of these releases looks for a Node that has the host's name, which ours need not.
const MISTAKES_WORKERS: Range<Version> = Version::new(1, 34, 0)..Version::new(1, 34, 2);

pub struct Kubeadm;

impl Installer for Kubeadm {
    fn capabilities(&self) -> &'static [Capability] {
        use Capability::{Add, CloudProvider, Install, OwnPlaybooks, Packages, Remove, Reset, Roles, Upgrade};
        &[Install, Add, Remove, Roles, Upgrade, Reset, Packages, OwnPlaybooks, CloudProvider]
    }

    fn check(&self, spec: &ClusterSpec) -> Result<Vec<String>, String> {
        check_kubespray_layout(spec)?;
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
        Ok(masters
            .is_multiple_of(2)
            .then_some(warning)
            .into_iter()
            .chain(vars::warnings(&spec.settings.vars))
            .collect())
    }

    fn faults(&self, topology: &Topology) -> Vec<String> {
        vars::faults(&topology.settings.vars)
    }

    fn fixed_vars(&self) -> &'static [&'static str] {
        &["kube_network_plugin", "host_vxlan_port"]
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

    fn check_network(&self, topology: &Topology) -> Result<(), String> {
        let node_prefix = if topology.is_ipv6() { 64 } else { 24 };
        check_single_stack(topology, self.subnets(&topology.settings, topology.is_ipv6()), node_prefix)
    }

    fn check_upgrade(&self, topology: &Topology) -> Result<(), String> {
        let version = topology.settings.version.filter(|version| MISTAKES_WORKERS.contains(version));
        match version.zip(topology.members.iter().find(|member| !member.roles.is_master())) {
            Some((version, worker)) => Err(format!(
                "spec.kubernetesVersion: a bug in kubeadm {version} can fail the upgrade of a node that is not a master, \
                 such as {}; choose {} or later",
                worker.name, MISTAKES_WORKERS.end
            )),
            None => Ok(()),
        }
    }

    fn need(&self, operation: &Operation, member: &Member, _: &Topology) -> Need {
        operation.need(member)
    }

    fn inventory(&self, topology: &Topology, targets: &[SshTarget]) -> Inventory {
        let settings = &topology.settings;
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
        inventory::kubespray_layout(topology, targets, cluster, instance)
    }

    fn script(&self) -> &'static str {
        include_str!("../../templates/job/kubeadm.sh")
    }

    fn invocation(&self, operation: &Operation, topology: &Topology, _: &InstallerSettings) -> Invocation {
        let mut variables = operation.variables().as_object().cloned().unwrap_or_default();
        variables.extend(topology.settings.id.as_ref().map(|id| ("bpa_cluster_id".into(), json!(id))));
        Invocation::Ansible { variables, playbooks: Vec::new() }
    }

    fn privilege(&self) -> Privilege {
        Privilege::NonRoot
    }
}
